"""One schema for files whose columns differ, and each file's rows in it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
from pyarrow import types

from pipeline.errors import JobError, printable
from pipeline.tables.files.listing import InputFile
from pipeline.tables.formats import FORMATS
from pipeline.tables.formats.json_types import common_json_type
from pipeline.tables.formats.pandas_index import is_implied, without_absent_index, without_stale_dtypes
from pipeline.tables.names import loose

_TEXT = {pa.string(), pa.large_string(), pa.string_view()}
_MEND = "Leave that column out with `output.keep`, or narrow `input` to files that agree."


class Join:
    """Columns are matched by name and come in the order in which they first appear."""

    def __init__(self, schemas: Sequence[tuple[InputFile, pa.Schema]], columns: Collection[str] | None) -> None:
        self._wanted = None if columns is None else {loose(name) for name in columns}
        self._spellings: dict[str, str] = {}
        self._fields: dict[str, pa.Field] = {}
        self._first_file: dict[str, InputFile] = {}
        self.names: dict[str, None] = {}
        """Of all columns, wanted or not."""
        self.own_names: dict[str, Mapping[str, str]] = {}
        """For each file, its own name for each column that it has."""
        last: tuple[pa.Schema, Mapping[str, str]] | None = None
        for file, schema in schemas:
            if last is None or not schema.equals(last[0], check_metadata=True):
                last = schema, self._add(file, schema)
            self.own_names[file.name] = last[1]
        fields = [
            field if all(name in own for own in self.own_names.values()) else field.with_nullable(True)
            for name, field in self._fields.items()
            if name in self.names
        ]
        first = schemas[0][1]
        first_types = dict(zip(first.names, first.types, strict=True))
        wider = [field.name for field in fields if first_types.get(field.name, field.type) != field.type]
        self.schema = without_stale_dtypes(without_absent_index(pa.schema(fields, first.metadata)), wider)

    def wants(self, name: str) -> bool:
        return self._wanted is None or loose(name) in self._wanted

    def _add(self, file: InputFile, schema: pa.Schema) -> dict[str, str]:
        exact, alike = Counter(schema.names), Counter(map(loose, schema.names))
        own_names = {}
        for field in schema:
            name = field.name
            if name not in self.names and alike[loose(name)] == 1 and not FORMATS[file.format].reader.sparse:
                name = self._spellings.setdefault(loose(name), name)
            own_names[name] = field.name
            if not is_implied(field):
                self.names[name] = None
            if not self.wants(name):
                continue
            if exact[field.name] > 1:
                raise JobError(f"{file.place} has more than one column named {printable(name)!r}. Rename one.")
            self._widen(name, field, file)
        return own_names

    def _widen(self, name: str, field: pa.Field, file: InputFile) -> None:
        first = self._first_file.setdefault(name, file)
        known = self._fields.setdefault(name, field.remove_metadata() if is_implied(field) else field)
        if all(FORMATS[each.format].reader.sparse for each in (first, file)):
            kind = common_json_type(known.type, field.type)
        else:
            kind = _common_type(known.type, field.type)
        if kind is None:
            raise JobError(
                f"The schemas of {first.place} and {file.place} disagree: the column {printable(name)!r} is "
                f"{known.type} in one and {field.type} in the other. {_MEND}"
            )
        self._fields[name] = known.with_type(kind).with_nullable(known.nullable or field.nullable)


def _common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    one, other = (kind.value_type if types.is_dictionary(kind) else kind for kind in (one, other))
    if one != other and {one, other} <= _TEXT:
        return pa.large_string()
    if types.is_integer(one) and types.is_decimal(other):
        one = pa.decimal128(20, 0)
    elif types.is_integer(other) and types.is_decimal(one):
        other = pa.decimal128(20, 0)
    try:
        schemas = [pa.schema({"": one}), pa.schema({"": other})]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def may_change(own: pa.DataType, joined: pa.DataType) -> bool:
    """Whether only the values can tell that the joined type holds them."""
    return own != joined and not types.is_null(own) and joined not in _TEXT and not isinstance(joined, pa.JsonType)


def widened(column: pa.Array, field: pa.Field, file: InputFile) -> pa.Array:
    if column.type == field.type:
        return column
    if types.is_null(column.type):
        return pa.nulls(len(column), field.type)
    try:
        wide = column.cast(field.type)
        # Arrow checks integers and times, but rounds decimals without a word.
        if not types.is_decimal(column.type) or wide.cast(column.type).equals(column):
            return wide
    except pa.ArrowException:
        pass
    raise JobError(
        f"The column {printable(field.name)!r} is {column.type} in {file.place}, and its values would change as "
        f"{field.type}, which other files need. {_MEND}"
    )
