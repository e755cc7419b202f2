"""The files that an input names, and the Hive partitions in their paths."""

import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from fnmatch import fnmatchcase
from glob import escape
from urllib.parse import unquote

from pyarrow import fs

from pipeline.errors import JobError
from pipeline.tables.files.location import Location, reading
from pipeline.tables.files.table_formats import refuse_tables, table_format_at
from pipeline.tables.formats import ENDINGS, named_format

_WILDCARD = re.compile(r"[*?[]")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_MANIFEST = "_jev_manifest"
_SECOND_NS = 1_000_000_000


@dataclass(frozen=True)
class InputFile:
    """`name` is the path below the input's root. A source fills in `format` and `rows`, which is an estimate."""

    place: Location
    name: str
    size: int
    mtime_ns: int | None
    format: str = ""
    rows: int = 0
    revision: str = ""
    """Tells apart versions of a file whose bytes are the same, as when a Delta table marks rows as deleted."""

    @property
    def fingerprint(self) -> str:
        """Changes when the file does, and not when it is moved."""
        return f"{self.size}:{self.mtime_ns}:{self.revision}"

    @property
    def partitions(self) -> dict[str, str | None]:
        pairs = (folder.partition("=") for folder in self.name.split("/")[:-1])
        return {
            unquote(key): None if value == _NULL_PARTITION else unquote(value)
            for key, equals, value in pairs
            if key and equals
        }

    def has_changed(self) -> bool:
        now = self.place.info()
        return (now.size, now.mtime_ns) != (self.size, self.mtime_ns)

    def etag(self) -> bytes | None:
        """What S3 calls the object's content now; None if it is gone, or newer than the listing."""
        try:
            with self.place.system.open_input_file(self.place.path) as stream:
                size, headers = stream.size(), stream.metadata()
        except FileNotFoundError:
            return None
        modified_s = datetime.fromisoformat(headers.get("Last-Modified", b"1970-01-01T00:00Z").decode()).timestamp()
        is_newer = self.mtime_ns is not None and modified_s * _SECOND_NS >= self.mtime_ns + _SECOND_NS
        return None if size != self.size or is_newer else bytes(headers.get("ETag", b""))


@dataclass(frozen=True)
class Listing:
    root: Location
    files: Sequence[InputFile]
    """Sorted by path. None are listed for a Delta table, whose log names them."""
    pattern: Sequence[str] = ("**",)
    ignored: Sequence[str] = ()
    is_delta: bool = False
    whole: Sequence[InputFile] | None = None
    """The files of the larger input that these are a part of."""

    def would_list(self, name: str) -> bool:
        return _matches(name.split("/"), self.pattern)

    def within(self, place: Location, *, format: str | None, outputs: Sequence[Location]) -> Listing:
        """The same files as a part of the input at `place`, if they are one."""
        if place.is_local != self.root.is_local:
            return self
        with reading(place):
            prefix = _path_below(_split_glob(place)[0], self.root)
        if self.is_delta or prefix is None:
            return self
        whole = list_files(place, format=format, outputs=outputs)
        if whole.is_delta:
            raise JobError(f"The input is inside the Delta table {place}. Label the whole table, or add --output.")
        given = {prefix + file.name: file for file in self.files}
        every = list(whole.files)
        files = [file for file in every if file.name in given]
        if not files and "=" not in prefix:
            return self
        if not files:  # the job itself would not read them, but they still belong in their partitions
            files = [replace(file, name=name) for name, file in given.items()]
            every += files
        left_out = sorted(given.keys() - {file.name for file in files})
        return Listing(whole.root, files, whole.pattern, [*self.ignored, *left_out], whole=every)

    def wait_for_distinct_times(self) -> None:
        """S3 dates objects to the second. Once the newest one's has passed, a rewrite changes its fingerprint."""
        if self.files and not self.root.is_local:
            newest_s = max(file.mtime_ns or 0 for file in self.files) // _SECOND_NS
            time.sleep(min(max(newest_s + 1 - time.time(), 0), 1))


def list_files(
    place: Location, *, format: str | None = None, outputs: Sequence[Location] = (), without: Collection[str] = ()
) -> Listing:
    """A folder or glob leaves out `outputs`, hidden files, and endings that are not its to read."""
    with reading(place):
        if (info := _info(place)).is_file:
            file = InputFile(replace(place, path=info.path), place.name, info.size, info.mtime_ns)
            return Listing(place.parent, [file], [escape(place.name)])
        root, glob = _split_glob(place)
        if not glob and info.type != fs.FileType.Directory:
            problem = "does not exist" if info.type == fs.FileType.NotFound else "is not a regular file"
            raise JobError(f"The input {place} {problem}. Check `input`.")
        if not glob and table_format_at(root, among=["Delta"]):
            return Listing(root, [], is_delta=True)
        pattern = [*glob, "**"] if not glob or place.is_folder else glob
        start = len(root.path.rstrip("/")) + 1
        found = {info.path[start:].rstrip("/"): info for info in _walk(root, pattern)}
        ours = _prefixes(root, outputs)
        files, hidden = [], []
        for name, info in sorted(found.items()):
            if info.type == fs.FileType.Directory or f"{name}/".startswith(ours) or name in without:
                continue
            if info.type == fs.FileType.NotFound and _may_match(name.split("/"), pattern):
                raise JobError(f"The input holds {root / name}, a link that leads nowhere. Mend or remove it.")
            if info.is_file and _matches(name.split("/"), pattern):
                files.append(InputFile(replace(place, path=info.path), name, info.size, info.mtime_ns))
            elif info.is_file and _is_hidden_data(root / name, name, pattern):
                hidden.append(name)
        folders = [name for name, info in found.items() if info.type == fs.FileType.Directory]
        refuse_tables(root, folders, [file.name for file in files])
    if not files:
        raise JobError(f"The input {place} matches no file{', other than the output' if ours else ''}. Check `input`.")
    wanted = _readable(files, format, is_named=pattern[-1] != "**" or _MANIFEST in found)
    names = {file.name for file in wanted}
    return Listing(root, wanted, pattern, [*(file.name for file in files if file.name not in names), *hidden])


def _readable(files: list[InputFile], format: str | None, *, is_named: bool) -> list[InputFile]:
    """Workbooks and .json files often lie beside the data, so they are read only where the job asks for them."""
    if format is not None:
        named = named_format(format)
        if named.must_be_named:
            return [file for file in files if file.place.ending in named.endings] or files
        return [file for file in files if file.place.ending != ".xlsx"] or files
    endings = {ending for ending, each in ENDINGS.items() if is_named or not each.must_be_named}
    wanted = [file for file in files if file.place.ending in endings or not file.place.ending]
    if not wanted and (unnamed := [file.place.ending for file in files if file.place.ending in ENDINGS]):
        raise JobError(
            f"A folder gives {unnamed[0]} files, such as {files[0].place.parent} holds, only when asked. "
            f"Set `input.format: {unnamed[0][1:]}`, or end `input` in *{unnamed[0]}."
        )
    return wanted or files  # with no known ending at all, opening the first file says how to name the format


def _path_below(top: Location, folder: Location) -> str | None:
    """None if the folder is not inside `top`. It may be so by its path, as a link is, or by where it leads."""
    for outer, inner in ((str(top), str(folder)), (top.identity, folder.identity)):
        outer, inner = outer.rstrip("/") + "/", inner.rstrip("/") + "/"
        if inner.startswith(outer):
            return inner.removeprefix(outer)
    return None


def _prefixes(root: Location, outputs: Sequence[Location]) -> tuple[str, ...]:
    below = root.identity.rstrip("/") + "/"
    return tuple(f"{each.identity.removeprefix(below)}/" for each in outputs if each.identity.startswith(below))


def _info(place: Location) -> fs.FileInfo:
    # Windows raises for a name with a wildcard, where other systems find nothing.
    if place.is_local and _WILDCARD.search(place.path) and not os.path.exists(place.path):
        return fs.FileInfo(place.path, fs.FileType.NotFound)
    return place.info()


def _walk(root: Location, pattern: Sequence[str]) -> Iterator[fs.FileInfo]:
    """Files and folders, with those that the pattern may match among them. A dangling link is `NotFound`."""
    if not root.is_local:
        is_deep = len(pattern) > 1 or pattern == ["**"]
        yield from root.system.get_file_info(fs.FileSelector(root.path, allow_not_found=True, recursive=is_deep))
    elif os.path.isdir(root.path):
        yield from _walk_disk(root, [], pattern)


def _walk_disk(folder: Location, parts: list[str], pattern: Sequence[str]) -> Iterator[fs.FileInfo]:
    """Arrow's own listing drops dangling links, and follows a link to a parent folder again and again."""
    with os.scandir(folder.path) as listing:
        entries = list(listing)
    for entry in entries:
        place, below = folder / entry.name, [*parts, entry.name]
        yield (info := place.info())
        if info.type == fs.FileType.Directory and _may_match(below, pattern):
            if entry.is_symlink() and f"{folder.identity}/".startswith(f"{place.identity}/"):
                raise JobError(f"The input holds {place}, a link to a folder above it. Remove it.")
            yield from _walk_disk(place, below, pattern)


def _split_glob(place: Location) -> tuple[Location, list[str]]:
    """The folder above the first wildcard, and the parts from there on. A folder's real name is no wildcard."""
    parts = place.path.rstrip("/").split("/")
    for count, part in enumerate(parts):
        here = replace(place, path="/".join(parts[: count + 1]))
        if _WILDCARD.search(part) and _info(here).type != fs.FileType.Directory:
            return here.parent, parts[count:]
    return place, []


def _is_hidden(part: str) -> bool:
    return part.startswith((".", "~$")) or (part.startswith("_") and "=" not in part)


def _is_hidden_data(place: Location, name: str, pattern: Sequence[str]) -> bool:
    """Whether only its own hidden name keeps a table out. Markers and checksums are no tables."""
    *folders, last = name.split("/")
    return place.ending in ENDINGS and _is_hidden(last) and _matches([*folders, last.lstrip("._~$")], pattern)


def _may_match(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches this path, or could match one below it."""
    return any(_matches(parts, pattern[:count]) for count in range(1, len(pattern) + 1))


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not parts or not pattern:
        return not parts and not pattern
    hidden = _is_hidden(parts[0])
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or (
            not hidden and (len(parts) == len(pattern) == 1 or _matches(parts[1:], pattern))
        )
    wanted = not hidden or pattern[0][0] == parts[0][0] != "~"
    return wanted and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
