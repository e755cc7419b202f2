"""Which files of a folder output a run writes, leaves alone and removes."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import pyarrow as pa
from msgspec import structs

from pipeline.errors import JobError, printable
from pipeline.job.schema import Job
from pipeline.tables.files.location import Location, location_of
from pipeline.tables.files.manifest import MANIFEST, Entry, footer_of
from pipeline.tables.labels.metadata import written_columns
from pipeline.tables.labels.tally import total
from pipeline.tables.sinks.folder_files import FolderFiles
from pipeline.tables.sinks.target import Part, columns_of
from pipeline.tables.sources import Source

_STREAM = ("a stream",)


def input_spellings(job: Job, root: Location | None, output: Location) -> tuple[str, ...]:
    """The input's root by its own path and as seen from the output, so that the two can be moved together."""
    if root is None:
        return _STREAM
    spellings = [str(root).rstrip("/"), root.identity]
    if root.is_local == output.is_local:
        spellings.append(posixpath.relpath(f"/{root.path}", f"/{output.path}"))
    elif root.is_local and job.file and not job.has_default_name:  # a checkout that writes to S3 from any folder
        spellings.append("job:" + posixpath.relpath(root.identity, job.file.parent.as_posix()))
    return tuple(dict.fromkeys(spellings))


def partition_of(name: str) -> str:
    """The deepest `key=value` folder that holds the file; "" if there is none."""
    folders = name.split("/")[:-1]
    while folders and not _key(folders[-1]):
        folders.pop()
    return "/".join(folders)


def _key(folder: str) -> str:
    key, is_pair, _ = folder.partition("=")
    return key if is_pair else ""


def _keys(partition: str) -> tuple[str, ...]:
    return tuple(filter(None, map(_key, partition.split("/"))))


def refuse_others(files: FolderFiles, names: Collection[str], made: Entry, *, any_input: bool = False) -> None:
    """Refuse if writing these would replace a file that this job did not make from this input."""
    for name in sorted(files.sizes.keys() & names):
        place, entry = files.place / name, files.manifest.files.get(name)
        if entry is None:
            raise JobError(
                f"The run would overwrite {place}, which is not in the folder's {MANIFEST}. "
                "Move it, or choose another `output`."
            )
        afresh = f"Choose another `output`, or delete {files.place} to start afresh; stored answers are reused."
        if (job := _other_job(place, entry, made)) is not None:
            raise JobError(
                f"The run would replace {place}, which another job made: {printable(job)!r}. {afresh} "
                "If this is that job, give it that `name`."
            )
        if not any_input and not _has_input(entry, made):
            raise JobError(
                f"The run would replace {place}, which was made from another input: {printable(entry.input[0])}. "
                f"{afresh}"
            )


def _refuse_stream_beside_files(files: FolderFiles, made: Entry) -> None:
    """A stream has no paths to mirror, so rows that it shares with the job's files would be there twice."""
    inputs = {entry.input for entry in files.manifest.files.values() if entry.job in (None, made.job)} | {made.input}
    if _STREAM in inputs and len(inputs) > 1:
        raise JobError(
            f"{files.place} would hold this job's rows both from a stream and from files, perhaps the same ones twice. "
            "Give the stream an `output` of its own, or delete the folder to start afresh; stored answers are reused."
        )


def _other_job(place: Location, entry: Entry, made: Entry) -> str | None:
    if entry.job is not None:
        return None if entry.job == made.job else entry.job
    # Version 0.1 named the job only inside a Parquet file.
    jobs = written_columns(pa.schema([], footer_of(place)))
    return None if not jobs or made.job in jobs else list(jobs)[-1]


def _has_input(entry: Entry, made: Entry) -> bool:
    return not entry.input or not set(entry.input).isdisjoint(made.input)


class Mirror:
    """Raises JobError where the run would replace another's file, or cannot tell what to do with one of its own."""

    def __init__(
        self, job: Job, source: Source, files: FolderFiles, made: Entry, inputs: Mapping[str, str], *, redo: bool
    ) -> None:
        """`inputs` has the fingerprint of each file to mirror."""
        self._job, self._source, self._files, self._made, self._inputs = job, source, files, made, inputs
        refuse_others(files, inputs, made)
        _refuse_stream_beside_files(files, made)
        self.own = {
            name: entry
            for name, entry in files.manifest.files.items()
            if entry.job in (None, made.job) and _has_input(entry, made)
        }
        self.unchanged = [] if redo else list(filter(self._is_unchanged, inputs))
        self.kept: list[str] = []
        """The files that stay although their input is gone."""
        unchanged = set(self.unchanged)
        self.parts = self._parts([name for name in inputs if name not in unchanged], self._leaving())

    def _is_unchanged(self, name: str) -> bool:
        entry = self.own.get(name)
        if entry is None or entry.tally is None or entry.tally.is_worth_retrying or not entry.fingerprint:
            return False
        now = (self._inputs[name], self._made.recipe, self._files.sizes[name])
        return entry.state in ("whole", "kept") and (entry.fingerprint, entry.recipe, entry.size) == now

    def _leaving(self) -> list[str]:
        source = self._source
        listed = {*source.listed, *self._inputs}
        gone = [
            name
            for name, entry in self.own.items()
            if name not in listed and source.would_list(name)
            if entry.job is not None or self._is_own_from_first_release(name)
        ]
        emptied = [name for name in gone if name in source.tableless]
        return sorted({*emptied, *self._leaving_with_input([name for name in gone if name not in source.tableless])})

    def _leaving_with_input(self, gone: list[str]) -> list[str]:
        """Which of these files, whose input is gone, go too."""
        source, choice = self._source, self._job.output.when_input_gone
        if source.is_narrowed:
            covered = self._covered_partitions()
            return [name for name in gone if partition_of(name) in covered]
        if source.is_snapshot or choice == "delete":
            return gone
        with_input = set(map(partition_of, {*source.listed, *self._inputs})) - {""}
        layouts = set(map(_keys, with_input))
        leaving = {name for name in gone if partition_of(name) in with_input}
        unclear = [name for name in gone if _keys(partition_of(name)) not in layouts]
        if unclear and choice is None:
            raise JobError(_unclear(self._files.place, unclear))
        leaving |= self._leftovers([name for name in gone if name not in leaving])
        self.kept = [name for name in gone if name not in leaving]
        return sorted(leaving)

    def _is_own_from_first_release(self, name: str) -> bool:
        """Its manifest names neither job nor input, so the file may be another job's, or this one's input."""
        place = self._files.place / name
        if place.identity in self._input_identities or _other_job(place, self.own[name], self._made) is not None:
            return False
        columns = columns_of(place)  # all that a text file says of its job
        return not columns or not self._job.questions.keys().isdisjoint(columns)

    @cached_property
    def _input_identities(self) -> set[str]:
        return {file.place.identity for file in self._source.files}

    def _covered_partitions(self) -> set[str]:
        """Those whose every input file is in this run. To name one labeled file is only to update it."""
        inputs, given = self._inputs, location_of(self._job.input.path)
        if self._source.files[0].place.path == given.path and inputs.keys() <= self.own.keys():
            return set()
        left_out = {partition_of(name) for name in self._source.listed if name not in inputs}
        return set(map(partition_of, inputs)) - left_out - {""}

    def _leftovers(self, expired: Sequence[str]) -> set[str]:
        """A partition may expire after its rewrite was cut short. Of its two sets of files, the whole one stays."""
        by_state: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for name in expired:
            by_state[partition_of(name), self.own[name].state].add(name)
        lacking = {partition_of(name) for name, entry in self._files.missing.items() if entry.state == "adding"}
        leftovers: set[str] = set()
        for partition in {partition for partition, _ in by_state} - {""}:
            old, new = by_state[partition, "leaving"], by_state[partition, "adding"]
            if old and new:
                leftovers |= new if partition in lacking else old
        return leftovers

    def _parts(self, due: Sequence[str], leaving: Sequence[str]) -> list[Part]:
        parts: dict[str, Part] = {}
        # Outside partitions, new files may hold the rows of those that leave, so they change together.
        is_rewrite = any(not partition_of(name) for name in leaving)
        for name in due:
            joins_rewrite = is_rewrite and name not in self.own
            key = partition_of(name) or ("" if joins_rewrite else name)
            parts.setdefault(key, Part(key)).files.append(name)
        for name in leaving:
            key = partition_of(name)
            parts.setdefault(key, Part(key)).leaving.append(name)
        for part in parts.values():
            earlier = [self.own[name] for name in part.files + part.leaving if name in self.own]
            if tallies := [entry.tally for entry in earlier if entry.tally is not None]:
                part.before = total(tallies)
            part.has_new_input = not all(map(self._has_same_input, part.files))
        return list(parts.values())

    def _has_same_input(self, name: str) -> bool:
        entry = self.own.get(name)
        return entry is not None and entry.fingerprint != "" and entry.fingerprint == self._inputs[name]

    def settled(self) -> dict[str, Entry]:
        """The entries of the files that stay, brought up to date with where the input is and whether it has them."""
        settled = {}
        for state, names in (("whole", self.unchanged), ("kept", self.kept)):
            for name in names:
                entry = self.own[name]
                if entry.state not in ("whole", "kept"):  # should its input come back, it is redone
                    entry = structs.replace(entry, fingerprint="")
                settled[name] = structs.replace(entry, job=self._made.job, input=self._made.input, state=state)
        return settled


def _unclear(folder: Location, names: Sequence[str]) -> str:
    more = f" and of {len(names) - 1:,} more" if len(names) > 1 else ""
    return (
        f"The input of {folder / names[0]}{more} is gone. If it expired, set `output.when_input_gone: keep` to keep "
        "those labels. If its rows moved to other files, set `output.when_input_gone: delete`, or they would be "
        "there twice."
    )
