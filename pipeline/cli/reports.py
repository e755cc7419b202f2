"""The commands that report on what runs have done."""

from collections.abc import Callable

COMMANDS: list[Callable[..., None]] = []
