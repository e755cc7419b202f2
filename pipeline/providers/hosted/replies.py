"""A batch of successful replies, read into columns."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import PassingError, PipelineError
from pipeline.job.calls import Layout
from pipeline.providers.base import Replies, Request
from pipeline.providers.hosted.answers import AnswerReader
from pipeline.providers.hosted.decoding import Answer, Reply, Unreadable, decode_reply
from pipeline.providers.hosted.redaction import Redactor
from pipeline.providers.layouts import question_id

type Landed = tuple[bytes, dict[str, str]]
"""A reply's body, and its headers by lower-case name."""

_ABSENT = Unreadable()
_GROUP_BYTES = 1 << 19  # decoded at once; more would outgrow the processor's cache
_MAX_NAME_CHARS = 200
_MAX_WARNINGS = 10  # of one reply


class ReplyReader:
    """Reads one job's replies. `model` and the header `id_header` stand where a body names no model or id."""

    def __init__(
        self,
        readers: Mapping[str, AnswerReader],
        redactor: Redactor,
        classify: Callable[[Landed], PipelineError],
        *,
        model: str,
        id_header: str | None,
    ) -> None:
        self._readers, self._redactor, self._classify = readers, redactor, classify
        self._model = model
        self._id_header = id_header or ""

    def read(self, requests: Sequence[Request], landed: Sequence[Landed]) -> Replies:
        total_bytes = sum([len(content) for content, _ in landed])
        if total_bytes <= _GROUP_BYTES:
            return self._read_group(requests, landed)
        size = max(len(landed) * _GROUP_BYTES // total_bytes, 1)
        groups = [slice(start, start + size) for start in range(0, len(landed), size)]
        return Replies.joined([self._read_group(requests[group], landed[group]) for group in groups])

    def _read_group(self, requests: Sequence[Request], landed: Sequence[Landed]) -> Replies:
        replies, errors = self._decode(landed)
        numbers, faults = self._answers(requests, replies)
        if errors:
            owners = np.repeat(np.arange(len(requests)), [len(request.states) for request in requests]).tolist()
            faults = {row: fault for row, fault in faults.items() if owners[row] not in errors}
        request_ids = self._request_ids(replies, landed)
        return Replies(
            numbers, faults, errors, self._models(replies), request_ids, _usage(replies), self._warnings(replies)
        )

    def _decode(self, landed: Sequence[Landed]) -> tuple[list[Reply], dict[int, PipelineError]]:
        replies: list[Reply] = []
        errors: dict[int, PipelineError] = {}
        for content, headers in landed:
            reply = decode_reply(content)
            if reply is None:
                errors[len(replies)] = PassingError("bad_reply", "the reply is not the JSON of a decision", None, True)
                reply = Reply()
            elif reply.error and not reply.answers:
                errors[len(replies)] = self._classify((content, headers))
            replies.append(reply)
        return replies, errors

    def _answers(self, requests: Sequence[Request], replies: list[Reply]) -> tuple[NDArray[np.float64], dict[int, str]]:
        names, layout = requests[0].questions, requests[0].layout
        rows = sum([len(request.states) for request in requests])
        numbers = np.empty((rows, sum(self._readers[name].width for name in names)))
        faults: dict[int, str] = {}
        start = 0
        for name in names:
            reader = self._readers[name]
            answers = _answers_to(name, layout, requests, replies)
            for row, fault in reader.read(answers, numbers[:, start : start + reader.width]).items():
                faults.setdefault(row, f"question {name!r}: {self._redactor.quote(fault)}")
            start += reader.width
        return numbers, faults

    def _models(self, replies: list[Reply]) -> list[str]:
        given = [reply.model for reply in replies]
        kept = {model: self._kept(model) or self._model for model in set(given)}
        return [kept[model] for model in given]

    def _request_ids(self, replies: list[Reply], landed: Sequence[Landed]) -> list[str | None]:
        ids = [reply.id or headers.get(self._id_header) for reply, (_, headers) in zip(replies, landed, strict=True)]
        given = list(filter(None, ids))
        together = " ".join(given)
        are_short = max(map(len, given), default=0) <= _MAX_NAME_CHARS
        if are_short and together.isprintable() and self._redactor.redact(together) == together:
            return ids
        return list(map(self._kept, ids))

    def _kept(self, text: str | None) -> str | None:
        """A name from the service, as it may be stored and shown."""
        if text is None or len(text) > _MAX_NAME_CHARS or not text.isprintable():
            return None
        return self._redactor.redact(text)

    def _warnings(self, replies: list[Reply]) -> list[str]:
        given = [reply.warnings for reply in replies if reply.warnings]
        lists = [each[:_MAX_WARNINGS] if isinstance(each, list) else [each] for each in given]
        return [self._redactor.quote(_words(warning)) for warnings in lists for warning in warnings]


def _answers_to(name: str, layout: Layout, requests: Sequence[Request], replies: list[Reply]) -> list[Answer]:
    """One for each row."""
    if layout == "none":
        return [reply.answers.get(name, _ABSENT) for reply in replies]
    answers: list[Answer] = []
    for request, reply in zip(requests, replies, strict=True):
        answers += map(reply.answers.get, _packed_ids(name, layout, len(request.states)), repeat(_ABSENT))
    return answers


@lru_cache(maxsize=1024)
def _packed_ids(name: str, layout: Layout, rows: int) -> list[str]:
    return [question_id(name, layout, position) for position in range(rows)]


def _usage(replies: list[Reply]) -> NDArray[np.float64]:
    given = [reply.usage for reply in replies]
    usage = np.empty((len(given), 3))
    usage[:, 0] = [each.input_tokens or nan for each in given]  # no request is that small, so 0 means "not counted"
    usage[:, 1] = [each.output_tokens for each in given]
    usage[:, 2] = [each.cost_usd for each in given]
    usage[:, :2].round(out=usage[:, :2])
    return usage


def _words(warning: Any) -> str:
    if isinstance(warning, dict):
        return ": ".join(value for value in warning.values() if isinstance(value, str)) or "a warning without words"
    return str(warning)
