"""`questions` and `criteria` that are kept in files of their own."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.errors import JobError, printable
from pipeline.job.document import read_document
from pipeline.job.problems import Keys, place


def include_files(questions: Any, folder: Path) -> Any:
    """The questions, with each path replaced by its file's content. A path starts at the file that names it."""
    if isinstance(questions, str | os.PathLike):
        file = _find(questions, folder, ("questions",))
        questions, folder = _read(file, ("questions",)), file.parent
    if not isinstance(questions, Mapping):
        return questions
    included = dict(questions)
    contents: dict[Path, Any] = {}
    for name, question in questions.items():
        if isinstance(question, Mapping) and isinstance(question.get("criteria"), str | os.PathLike):
            keys = ("questions", name, "criteria")
            file = _find(question["criteria"], folder, keys)
            if file not in contents:
                contents[file] = _read(file, keys)
            included[name] = {**question, "criteria": contents[file]}
    return included


def _find(path: str | os.PathLike[str], folder: Path, keys: Keys) -> Path:
    file = folder / os.path.expanduser(path)
    if not os.path.exists(file) or os.path.isdir(file):
        raise JobError(
            f"{place(keys)}: there is no file {printable(os.fspath(path))!r} in {folder}. "
            f"Give the path of a YAML or JSON file, or write the {keys[-1]} out as "
            f"{'a map' if keys == ('questions',) else 'a map or a list'}."
        )
    return file


def _read(file: Path, keys: Keys) -> Any:
    content = read_document(file, keys)
    if not content or not isinstance(content, dict | list):
        raise JobError(f"{place(keys)}: {file} holds no map or list. Write the {keys[-1]} there as in a job file.")
    return content
