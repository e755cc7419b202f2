"""The files of a folder output, changed so that its manifest and `_SUCCESS` are true at every moment."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from time import monotonic

from msgspec import json, structs

from pipeline.tables.files.access import Access
from pipeline.tables.files.location import Location
from pipeline.tables.files.manifest import MANIFEST, Entry, read_manifest
from pipeline.tables.files.publish import put, put_all, remove, remove_if_empty, sizes_in
from pipeline.tables.files.staging import Staging
from pipeline.tables.sinks.target import Part

SUCCESS = "_SUCCESS"
_SAVING_SHARE = 0.05


class FolderFiles:
    """`manifest` lists only files that exist. Change it freely; `save` writes it."""

    def __init__(self, place: Location, wanted: Collection[str] = ()) -> None:
        self.place = place
        self.manifest = read_manifest(place)
        self._saved = json.encode(self.manifest)
        self.sizes = sizes_in(place, {*self.manifest.files, *wanted, SUCCESS})
        """Of the listed and the `wanted` files that exist."""
        self.missing = {name: entry for name, entry in self.manifest.files.items() if name not in self.sizes}
        for name in self.missing:
            del self.manifest.files[name]
        self._announced: dict[str, Entry] = {}
        self._in_doubt: set[str] = set()
        self._save_after = 0.0

    def hold(self, staging: Staging, limit: Access | None) -> None:
        self._staging, self._limit = staging, limit

    def announce(self, parts: Sequence[Part], made: Entry) -> None:
        """Claim the files that are about to change, so that a run that is killed leaves none unaccounted for."""
        for part in parts:
            for name in part.files:
                self._announced[name] = _unfinished(self.manifest.files.get(name), made)
            for name in part.leaving:
                self._announced[name] = structs.replace(self.manifest.files[name], state="leaving")
        self.save()
        self.mark(is_done=False)

    def change(self, staged: Mapping[str, Path], entries: Mapping[str, Entry], leaving: Collection[str]) -> None:
        """Put announced files in place, and then remove others. If this raises, they all stay announced."""
        sizes = {name: path.stat().st_size for name, path in staged.items()}
        self._in_doubt = {*staged, *leaving}
        put_all(staged, self.place, self._limit)
        for name in leaving:
            remove(self.place / name, root=self.place)
        for name in self._in_doubt:
            self._announced.pop(name, None)
            self.manifest.files.pop(name, None)
        self.manifest.files |= {name: structs.replace(entries[name], size=size) for name, size in sizes.items()}
        self._in_doubt = set()

    def withdraw(self) -> None:
        """Take back what was announced and never begun."""
        self._announced = {name: entry for name, entry in self._announced.items() if name in self._in_doubt}
        self.save()

    def save(self) -> None:
        started = monotonic()
        files = dict(sorted((self.manifest.files | self._announced).items()))
        content = json.encode(structs.replace(self.manifest, files=files))
        if content != self._saved:
            put(self._staging.new_file(content), self.place / MANIFEST, self._limit)
            self._saved = content
            self._save_after = started + (monotonic() - started) / _SAVING_SHARE

    def save_now_and_then(self) -> None:
        """Saving after each of many partitions would take quadratic time. A kill only has the latest ones redone."""
        if monotonic() >= self._save_after:
            self.save()

    def mark(self, *, is_done: bool) -> None:
        if is_done and SUCCESS not in self.sizes:
            put(self._staging.new_file(), self.place / SUCCESS, self._limit)
            self.sizes[SUCCESS] = 0
        elif not is_done and SUCCESS in self.sizes:
            remove(self.place / SUCCESS, root=self.place)
            del self.sizes[SUCCESS]

    def clear(self, names: Collection[str]) -> None:
        """Remove these files, and the folder if the manifest lists no others."""
        self.change({}, {}, names)
        if self.manifest.files:
            self.save()
            return
        for name in (SUCCESS, MANIFEST):
            remove(self.place / name, root=self.place)
        if self.place.is_local:
            remove_if_empty(Path(self.place.path))


def _unfinished(earlier: Entry | None, made: Entry) -> Entry:
    if earlier is None:
        return structs.replace(made, state="adding")
    questions = {
        name: digest if earlier.job is None or earlier.questions.get(name) == digest else ""
        for name, digest in made.questions.items()
    }
    return structs.replace(made, questions=questions, tally=earlier.tally, state="replacing")
