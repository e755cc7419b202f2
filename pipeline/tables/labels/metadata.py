"""The schema metadata of an output, which says which columns each job wrote."""

from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa

_KEY = b"jev_pipeline.columns"
# Readers trust these copies of the schema over the file's own, and would not see the labels.
_SCHEMA_COPIES = (b"org.apache.spark.sql.parquet.row.metadata", b"parquet.avro.schema", b"avro.schema")


def written_columns(schema: pa.Schema) -> dict[str, list[str]]:
    """By job name."""
    try:
        return msgspec.json.decode((schema.metadata or {}).get(_KEY, b"{}"), type=dict[str, list[str]])
    except msgspec.DecodeError:
        return {}


def output_metadata(source: pa.Schema, job_name: str, labels: pa.Schema) -> dict[bytes, bytes]:
    """The input's metadata, as far as it stays true, and the job's claim to its columns."""
    metadata = {key: value for key, value in (source.metadata or {}).items() if key not in _SCHEMA_COPIES}
    with suppress(KeyError, msgspec.DecodeError):
        # pandas would parse the labels' names as numbers or tuples, if the input's were.
        pandas = msgspec.json.decode(metadata[b"pandas"], type=dict[str, Any])
        metadata[b"pandas"] = msgspec.json.encode(pandas | {"column_indexes": []})
    others = {
        job: [name for name in names if name not in labels.names] for job, names in written_columns(source).items()
    }
    return metadata | {_KEY: msgspec.json.encode(others | {job_name: labels.names})}
