"""What an output says about itself: which columns each job wrote, and which questions they answer."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from pipeline.tables.files.location import Location, reading
from pipeline.tables.files.manifest import FOOTER_KEY, read_manifest
from pipeline.tables.files.publish import info_of

_KEY = b"jev_pipeline.columns"
# Readers trust these copies of the schema over the file's own, and would not see the labels.
_SCHEMA_COPIES = (b"org.apache.spark.sql.parquet.row.metadata", b"parquet.avro.schema", b"avro.schema")


class RecordedFile(NamedTuple):
    job: str
    questions: dict[str, str]
    """Each question's digest, by name. It is blank where a publish that was cut short may have changed the answers."""
    is_input_gone: bool


def recorded_questions(output: Location) -> dict[str, RecordedFile]:
    """By each file's path below a folder, or under "" for a single file. Files from version 0.1 are absent."""
    with reading(output):
        is_file = info_of(output).is_file
        entries = read_manifest(output if is_file else output / "").files
    recorded = {
        name: RecordedFile(entry.job, entry.questions, entry.state == "kept")
        for name, entry in entries.items()
        if entry.job is not None
    }
    if not is_file or not recorded:
        return recorded
    questions = {name: digest for each in recorded.values() for name, digest in each.questions.items()}
    return {"": RecordedFile(list(recorded)[-1], questions, is_input_gone=False)}


def written_columns(schema: pa.Schema) -> dict[str, list[str]]:
    """By job name."""
    try:
        return msgspec.json.decode((schema.metadata or {}).get(_KEY, b"{}"), type=dict[str, list[str]])
    except msgspec.DecodeError:
        return {}


def output_metadata(source: pa.Schema, job_name: str, labels: pa.Schema) -> dict[bytes, bytes]:
    """The input's metadata, as far as it stays true, and the job's claim to its columns."""
    metadata = {key: value for key, value in (source.metadata or {}).items() if key not in _SCHEMA_COPIES}
    metadata.pop(FOOTER_KEY.encode(), None)
    with suppress(KeyError, msgspec.DecodeError):
        # pandas would parse the labels' names as numbers or tuples, if the input's were.
        pandas = msgspec.json.decode(metadata[b"pandas"], type=dict[str, Any])
        metadata[b"pandas"] = msgspec.json.encode(pandas | {"column_indexes": []})
    others = {
        job: [name for name in names if name not in labels.names] for job, names in written_columns(source).items()
    }
    return metadata | {_KEY: msgspec.json.encode(others | {job_name: labels.names})}
