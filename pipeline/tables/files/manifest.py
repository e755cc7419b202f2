"""The record of what made an output's files.

A folder keeps it in `_jev_manifest`, a Parquet file in its footer, and any other file in a hidden file beside it.
"""

from pathlib import PurePath
from typing import Any, Literal

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from pipeline.errors import JobError
from pipeline.tables.files.location import Location
from pipeline.tables.files.publish import info_of
from pipeline.tables.files.staging import short_digest
from pipeline.tables.formats import FORMATS
from pipeline.tables.labels.tally import Tally

MANIFEST = "_jev_manifest"
FOOTER_KEY = "jev_pipeline.manifest"
_FORMAT = 2
_LONGEST_NAME_BYTES = 240

type State = Literal["whole", "kept", "adding", "replacing", "leaving"]
"""`kept` has lost its input. The last three are announced before a publish, and outlive one that is cut short."""


class Entry(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What made one file. Version 0.1 recorded only the file's name, so its entries are blank."""

    job: str | None = None
    input: tuple[str, ...] = ()
    """Several spellings of the input's root. Another input has none of them."""
    fingerprint: str = ""
    recipe: str = ""
    """A digest of all that could alter a cell or a column, apart from the input's rows."""
    questions: dict[str, str] = {}
    provider: dict[str, Any] = {}
    size: int | None = None
    tally: Tally | None = None
    state: State = "whole"


class Manifest(Struct, kw_only=True):
    format: int = _FORMAT
    files: dict[str, Entry] = {}
    """By path below a folder. For a single file, by the name of each job whose labels it holds."""
    stores: dict[str, dict[str, Any]] = {}
    """By job: the mark of the store that it last published from."""
    memos: dict[str, Any] = {}
    """By job: what lets its unchanged input files stay unopened."""
    unfinished: dict[str, list[str]] = {}
    """By job: each `--input`, or "" for its whole input, that a run began to publish and none has finished."""


class _Version(Struct):
    format: int


def manifest_place(output: Location) -> Location | None:
    """None for a Parquet file, which holds its own."""
    if output.is_folder:
        return output / MANIFEST
    if output.ending in FORMATS["parquet"].endings:
        return None
    is_short = len(output.name.encode(errors="replace")) <= _LONGEST_NAME_BYTES
    return output.parent / f".{output.name if is_short else short_digest(output.name)}.jev"


def read_manifest(output: Location) -> Manifest:
    """Empty if there is none or it is damaged."""
    try:
        content = _content(output)
        if content.lstrip().startswith(b"["):
            manifest = Manifest(files=dict.fromkeys(msgspec.json.decode(content, type=list[str]), Entry()))
        elif msgspec.json.decode(content, type=_Version).format > _FORMAT:
            raise JobError(f"A newer jev-pipeline wrote {output}. Upgrade, or choose another `output`.")
        else:
            manifest = msgspec.json.decode(content, type=Manifest)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return Manifest()
    if output.is_folder:
        manifest.files = {name: entry for name, entry in manifest.files.items() if _is_inside(name)}
    return manifest


def _content(output: Location) -> bytes:
    place = manifest_place(output)
    if not info_of(place or output).is_file:
        return b""
    if place is None:
        return footer_of(output).get(FOOTER_KEY.encode(), b"")
    with place.system.open_input_stream(place.path, None) as stream:
        return bytes(stream.read())


def footer_of(file: Location) -> dict[bytes, bytes]:
    """A Parquet file's key-value metadata; none if it is not Parquet."""
    with file.system.open_input_file(file.path) as stream:
        try:
            return dict(pq.read_metadata(stream).metadata or {})
        except (pa.ArrowException, OSError) as error:
            if "AWS Error" in str(error):
                raise
            return {}


def _is_inside(name: str) -> bool:
    path = PurePath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in name
