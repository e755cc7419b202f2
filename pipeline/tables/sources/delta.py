"""The current snapshot of a Delta table. `deltalake` reads the log, and our own reader the files."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import types

from pipeline.errors import JobError, RunStopped, printable, require_extra
from pipeline.job.input import Input
from pipeline.tables.batches import split, without_views
from pipeline.tables.files.listing import InputFile
from pipeline.tables.files.location import Location, reading
from pipeline.tables.formats.parquet import ParquetReader
from pipeline.tables.names import loose
from pipeline.tables.sources.base import Chunk
from pipeline.tables.sources.files import FileSource

_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_FILE_FACTS = ("size_bytes", "modification_time", "num_records")
_PHYSICAL_NAME = b"delta.columnMapping.physicalName"


class DeltaSource(FileSource):
    is_snapshot = True

    def __init__(self, root: Location, settings: Input, columns: Collection[str] | None) -> None:
        try:
            require_extra("delta", "deltalake")
        except JobError as error:
            raise JobError(f"{root} is a Delta table. {error}") from None
        from deltalake.exceptions import DeltaError

        self.root, self._settings = root, settings
        try:
            self._read_log(root)
        except (DeltaError, OSError, pa.ArrowException) as error:
            reason = f"Cannot read the Delta table {root}: {printable(str(error), 300).rstrip('.')}."
            if root.is_local:
                raise JobError(f"{reason} Check that its _delta_log is whole and readable.") from error
            raise RunStopped(f"{reason} Check its _delta_log, the AWS credentials and AWS_ENDPOINT_URL.") from error
        wanted = {loose(name) for name in (self.header.names if columns is None else columns)}
        self.schema = pa.schema([field.remove_metadata() for field in self.header if loose(field.name) in wanted])
        self.listed = [file.name for file in self.files]
        self.rows_estimate = sum(file.rows for file in self.files)

    def _read_log(self, root: Location) -> None:
        from deltalake import DeltaTable

        table = DeltaTable(str(root), storage_options=None if root.is_local else _s3_options(root))
        features = set(table.protocol().reader_features or ())
        if unknown := features - _KNOWN_FEATURES:
            raise JobError(
                f"The Delta table {root} needs the reader feature {min(unknown)!r}, which is not supported. "
                "Read it with another engine, and pass the Arrow stream to `pipeline.run` as `input`."
            )
        self.header = pa.schema(table.schema().to_arrow())
        self._is_mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        self._kept_rows = _kept_rows(table) if "deletionVectors" in features else {}
        self._partitions: dict[str, dict[str, pa.Scalar]] = {}
        actions = pa.table(table.get_add_actions(flatten=False))
        partitioned_by = table.metadata().partition_columns
        files = []
        for row in range(actions.num_rows):
            files.append(file := self._file(root, actions, row))
            values = actions["partition"][row].values() if partitioned_by else ()
            self._partitions[file.name] = dict(zip(partitioned_by, values, strict=True))
        self.files = sorted(files, key=lambda file: file.name)
        # Where the folders have random names, a mirrored file must hold the partition's values itself.
        self.partition_columns = [name for name in partitioned_by if all(name in file.partitions for file in files)]

    def _file(self, root: Location, actions: pa.Table, row: int) -> InputFile:
        name = unquote(actions["path"][row].as_py())
        if ":/" in name or name.startswith("/") or ".." in name.split("/"):
            raise JobError(
                f"The Delta table {root} has a file outside its folder, as a shallow clone does. Use a deep clone."
            )
        size, modified_ms, rows = (actions[key][row].as_py() for key in _FILE_FACTS)
        file = InputFile(root / name, name, size, modified_ms * 1_000_000, format="parquet", rows=rows or 0)
        if (kept := self._kept_rows.get(file.place.name)) is None:
            return file
        revision = sha256(kept.to_numpy(zero_copy_only=False).tobytes()).hexdigest()[:16]
        return replace(file, rows=max(file.rows - kept.false_count, 0), revision=revision)

    def require_in_every_file(self, state: Sequence[str]) -> None:
        """The table's schema speaks for every file: a column that was added later is null in the older ones."""

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        for file in self.files:
            with reading(file.place):
                for batch in self._batches(file):
                    yield from (Chunk(rows, file.name) for rows in split(batch, max_rows))

    def _batches(self, file: InputFile) -> Iterator[pa.RecordBatch]:
        reader = ParquetReader(file.place, self._settings, ())
        physical = {name: self._physical(self.header.field(name)) for name in self.schema.names}
        stored = [reader.schema.field(each.name) for each in physical.values() if each.name in reader.schema.names]
        partitions, kept, start = self._partitions[file.name], self._kept_rows.get(file.place.name), 0
        for batch in map(without_views, reader.batches(pa.schema(stored))):
            columns = []
            for field in self.schema:
                if field.name in partitions:
                    columns.append(pa.repeat(partitions[field.name], len(batch)).cast(field.type))
                elif (own := physical[field.name]).name in batch.schema.names:
                    columns.append(batch.column(own.name).cast(own.type).view(field.type))
                else:
                    columns.append(pa.nulls(len(batch), field.type))
            rows = pa.RecordBatch.from_arrays(columns, schema=self.schema) if columns else batch.select([])
            if kept is not None:
                rows = rows.filter(kept.slice(start, len(batch)))
            start += len(batch)
            yield rows

    def _physical(self, field: pa.Field) -> pa.Field:
        """The field with the names that the files have. With column mapping, a renamed column keeps its old one."""
        if not self._is_mapped:
            return field
        kind = field.type
        if types.is_struct(kind):
            kind = pa.struct(list(map(self._physical, kind)))
        elif types.is_map(kind):
            kind = pa.map_(self._physical(kind.key_field), self._physical(kind.item_field))
        elif types.is_list(kind):
            kind = pa.list_(self._physical(kind.value_field))
        name = (field.metadata or {}).get(_PHYSICAL_NAME, field.name.encode()).decode()
        return pa.field(name, kind, field.nullable)


def _kept_rows(table: Any) -> dict[str, pa.BooleanArray]:
    """By the last part of a file's name, which holds a UUID: for each row, whether it is still in the table."""
    return {
        unquote(uri.as_py().rpartition("/")[2]): flags.values
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for uri, flags in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


def _s3_options(root: Location) -> dict[str, str]:
    """Points deltalake at the server, and gives it the keys, that Arrow has for the same URI."""
    given = root.system.__reduce__()[1][0]
    options = {
        "AWS_REGION": root.system.region,
        "AWS_ACCESS_KEY_ID": given["access_key"],
        "AWS_SECRET_ACCESS_KEY": given["secret_key"],
        "AWS_SESSION_TOKEN": given["session_token"],
    }
    if given["anonymous"]:
        options["AWS_SKIP_SIGNATURE"] = "true"
    if endpoint := given["endpoint_override"] or os.environ.get("AWS_ENDPOINT_URL"):
        url = endpoint if "://" in endpoint else f"{given['scheme']}://{endpoint}"
        options |= {"AWS_ENDPOINT_URL": url, "AWS_ALLOW_HTTP": str(url.startswith("http://")).lower()}
    return {key: value for key, value in options.items() if value}
