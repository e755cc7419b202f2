"""A hidden file that holds the store's mark beside an output that the job has paid for but not yet published."""

from contextlib import suppress
from typing import Any

from msgspec import DecodeError, json

from pipeline.tables.files.location import Location
from pipeline.tables.files.publish import info_of, put, remove
from pipeline.tables.files.staging import Staging, short_digest


class FirstMark:
    """It is a safeguard only, so a place that cannot be read or written stops no run."""

    def __init__(self, output: Location, job_name: str) -> None:
        self._place = output.parent / f".{output.name[:60]}.{short_digest(f'{output.name}/{job_name}')}.spent"

    def read(self) -> dict[str, Any] | None:
        with suppress(OSError, DecodeError):
            if info_of(self._place).is_file:
                with self._place.system.open_input_stream(self._place.path, None) as stream:
                    return json.decode(stream.read(), type=dict[str, Any])
        return None

    def write(self, mark: dict[str, Any], staging: Staging) -> None:
        with suppress(OSError):
            put(staging.new_file(json.encode(mark)), self._place)

    def remove(self) -> None:
        with suppress(OSError):
            remove(self._place, root=self._place.parent)
