"""Finds the row that a packed question is about, and the question as it was before packing."""

import re

_ITEM = re.compile(r"`(item_\d+)`(?:: (.*))?", re.DOTALL)
# How jev-ultralightspeed, a peer in the benchmarks, names the row.
_PEER_ITEM = re.compile(r"(.*) Judge (item_\d+) only, ignoring every other item\.", re.DOTALL)
_REFERENCE = re.compile(r"`([^`.\[]+)[^`]*`")


def find_item(instructions):
    """The key that a shared-layout question names, or None, and the instructions without it."""
    if isinstance(instructions, str):
        if match := _ITEM.fullmatch(instructions):
            return match[1], match[2]
        if match := _PEER_ITEM.fullmatch(instructions):
            return match[2], match[1]
    elif isinstance(instructions, dict) and instructions.keys() <= {"about", "question"}:
        about = instructions.get("about")
        if isinstance(about, str) and (match := _ITEM.fullmatch(about)):
            return match[1], instructions.get("question")
    return None, instructions


def unpack_references(instructions, criteria, item, is_nested):
    """The question as it was before packing, the references that are not to the row, and whether any is broken.

    `is_nested` says that the instructions were put under the key `question`.
    """
    strays = set()
    unpacked = _strip_prefix([instructions, criteria], item, strays)
    own_keys = instructions.keys() if isinstance(instructions, dict) else set()
    is_broken = is_nested and not strays.isdisjoint(own_keys - {"question"})
    if is_nested and own_keys:
        unpacked = _strip_prefix(unpacked, "question", set())
    return *unpacked, strays - own_keys, is_broken


def _strip_prefix(value, prefix, strays):
    """Turns `prefix.field` back into `field`, and adds to `strays` the references that lack the prefix."""

    def strip(match):
        if match[1] != prefix:
            strays.add(match[1])
            return match[0]
        rest = match[0][len(prefix) + 1 :].removeprefix(".")
        return match[0] if rest == "`" else "`" + rest

    if isinstance(value, str):
        return _REFERENCE.sub(strip, value)
    if isinstance(value, dict):
        return {key: _strip_prefix(item, prefix, strays) for key, item in value.items()}
    if isinstance(value, list):
        return [_strip_prefix(item, prefix, strays) for item in value]
    return value
