"""YAML text to plain values, keeping words as they were typed."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from pipeline.errors import JobError, printable
from pipeline.job.problems import Keys, place

MAX_FILE_BYTES = 1 << 20
MAX_EXPANDED_CHARS = 4 << 20
MAX_DEPTH = 40
_NODE_CHARS = 16  # so that an alias bomb of empty lists is caught too
# The parser quotes an alias or a tag that it does not know, which may be a secret that starts with * or !.
_QUOTED_WORD = re.compile(r"(?:(?<=alias)|(?<=handle)|(?<=anchor)) .*", re.DOTALL)
_NO_BREAK_SPACE = re.compile(r"^ *(?:-|[\w-]+:)?\u00a0", re.MULTILINE)


def read_document(file: Path, keys: Keys = ()) -> Any:
    """The content of a job file, or of the part of a job at `keys`.

    Keys, names and levels stay text (`no`, `1.10`); the schema then reads what it needs.
    """
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise JobError(f"{file} is over {MAX_FILE_BYTES >> 20} MiB, too large for a job file. Is it the input?")
        yaml = YAML(typ="safe", pure=True)
        _refuse_deep_nesting(yaml, text, file)
        root = yaml.compose(text)
        return None if root is None else _Expansion(file, yaml).value(root, keys)
    except OSError as error:
        raise JobError(
            f"Cannot read {file if keys else f'the job file {file}'}: {error.strerror}. Check the path."
        ) from None
    except UnicodeError:
        raise JobError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        if found := _NO_BREAK_SPACE.search(text):
            line_number = text.count("\n", 0, found.end()) + 1
            raise JobError(
                f"{file}, line {line_number}: a no-break space, as pasted from a web page, stands where YAML needs a "
                "plain one. Type it again."
            ) from None
        problem = printable(_QUOTED_WORD.sub("", str(error.problem)))
        raise JobError(
            f"{file}{line}: not valid YAML ({problem}). Indent with spaces, and put quotes around text that "
            "holds `: `, starts with a symbol, or has a `${NAME}` between braces or brackets."
        ) from None
    except (YAMLError, ValueError) as error:
        raise JobError(f"{file}: not valid YAML ({printable(str(error))}).") from None


def _refuse_deep_nesting(yaml: YAML, text: str, file: Path) -> None:
    """The scanner is quadratic in the nesting, and the composer recurses, so count before either goes far."""
    depth = 0
    for event in yaml.parse(text):
        kind = type(event).__name__
        if kind.endswith("StartEvent"):
            depth += 1
        elif kind.endswith("EndEvent"):
            depth -= 1
        if depth > MAX_DEPTH + 2:
            raise _too_deep(file, event.start_mark.line)


def _too_deep(file: Path, line: int) -> JobError:
    return JobError(f"{file}, line {line + 1}: nested more than {MAX_DEPTH} deep. Flatten it.")


def _is_sent_as_json(keys: Keys) -> bool:
    """Whether the value lies in an object or array that goes to the provider, where a number must stay a number."""
    match keys:
        case ("questions", _, "instructions", _, *_) | ("questions", _, "criteria", _, _, *_):
            return True
        case ("provider", "options", _, *_):
            return True
    return False


class _Expansion:
    """Follows aliases, up to a size."""

    def __init__(self, file: Path, yaml: YAML) -> None:
        self._file = file
        self._yaml = yaml
        self._chars = 0

    def value(self, node: Node, keys: Keys) -> Any:
        self._chars += _NODE_CHARS + (len(node.value) if isinstance(node, ScalarNode) else 0)
        if self._chars > MAX_EXPANDED_CHARS:
            raise JobError(f"{self._file}: its aliases expand past {MAX_EXPANDED_CHARS >> 20} MiB. Use fewer.")
        if len(keys) > MAX_DEPTH:
            raise _too_deep(self._file, node.start_mark.line)
        if isinstance(node, ScalarNode):
            return self._scalar(node, keys)
        if isinstance(node, MappingNode):
            return self._mapping(node, keys)
        return [self.value(item, (*keys, index)) for index, item in enumerate(node.value)]

    def _where(self, node: Node) -> str:
        return f"{self._file}, line {node.start_mark.line + 1}"

    def _scalar(self, node: ScalarNode, keys: Keys) -> Any:
        kind = str(node.tag).rpartition(":")[2]
        if kind == "null" or (kind in {"bool", "int", "float"} and _is_sent_as_json(keys)):
            try:
                return self._yaml.constructor.construct_object(node)
            except ValueError, KeyError, IndexError:
                raise JobError(f"{self._where(node)}: not valid YAML (the value is no {kind}). Quote it.") from None
        # JSON writes a character beyond U+FFFF as two escapes, which YAML leaves unjoined.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16")

    def _mapping(self, node: MappingNode, keys: Keys) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            where = self._where(key_node)
            if not isinstance(key_node, ScalarNode):
                raise JobError(f"{where}: a key must be plain text. Put quotes around text that starts with {{ or [.")
            key = self.value(key_node, ()) or key_node.value
            if key in own:
                raise JobError(f"{where}: {place((*keys, key))} is repeated. Remove or rename one.")
            value = self.value(value_node, (*keys, key))
            parts = value if isinstance(value, list) else [value]
            if str(key_node.tag).endswith(":merge") and all(isinstance(part, dict) for part in parts):
                for part in parts:
                    merged = part | merged
            else:
                own[key] = value
        return merged | own
