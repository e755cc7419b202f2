"""The files that an input names, and the Hive partitions in their paths."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from urllib.parse import unquote

from pyarrow import fs

from pipeline.errors import JobError
from pipeline.tables.files.location import Location, reading
from pipeline.tables.formats import ENDINGS

_WILDCARD = re.compile(r"[*?[]")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class InputFile:
    """`name` is the path below the input's root."""

    place: Location
    name: str
    size: int
    mtime_ns: int | None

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


def list_files(place: Location, *, any_ending: bool, outputs: Sequence[Location] = ()) -> list[InputFile]:
    """One or more files, sorted by path. A folder or glob leaves out `outputs`, hidden files and unknown endings."""
    with reading(place):
        info = place.info()
        if info.is_file:
            return [InputFile(replace(place, path=info.path), place.name, info.size, info.mtime_ns)]
        root, pattern = _split_glob(place)
        if not pattern and info.type != fs.FileType.Directory:
            problem = "does not exist" if info.type == fs.FileType.NotFound else "is not a regular file"
            raise JobError(f"The input {place} {problem}. Check `input`.")
        if not pattern or place.is_folder:
            pattern.append("**")
        deep = len(pattern) > 1 or pattern == ["**"]
        found = place.system.get_file_info(fs.FileSelector(root.path, allow_not_found=True, recursive=deep))
    start = len(root.path.rstrip("/")) + 1
    below = root.identity.rstrip("/") + "/"
    ours = tuple(f"{each.identity.removeprefix(below)}/" for each in outputs if each.identity.startswith(below))
    files = [
        InputFile(replace(place, path=info.path), name, info.size, info.mtime_ns)
        for info in sorted(found, key=lambda info: info.path)
        if info.is_file and _matches((name := info.path[start:]).split("/"), pattern)
        if not f"{name}/".startswith(ours)
    ]
    if not files:
        raise JobError(f"The input {place} matches no file{', other than the output' if ours else ''}. Check `input`.")
    # With no known ending at all, opening the first file says how to name the format.
    return files if any_ending else [file for file in files if file.place.ending in ENDINGS] or files


def _split_glob(place: Location) -> tuple[Location, list[str]]:
    """The folder above the first wildcard, and the parts from there on. A folder's real name is no wildcard."""
    parts = place.path.rstrip("/").split("/")
    for count, part in enumerate(parts):
        here = replace(place, path="/".join(parts[: count + 1]))
        if _WILDCARD.search(part) and here.info().type != fs.FileType.Directory:
            return here.parent, parts[count:]
    return place, []


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not parts or not pattern:
        return not parts and not pattern
    hidden = parts[0].startswith(".") or (parts[0].startswith("_") and "=" not in parts[0])
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or (
            not hidden and (len(parts) == len(pattern) == 1 or _matches(parts[1:], pattern))
        )
    wanted = not hidden or pattern[0][0] == parts[0][0]
    return wanted and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
