"""An entailment model on this machine's CPU. The state is the premise, and each possible answer a hypothesis."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

import msgspec

from pipeline.errors import JobError, RowError, printable
from pipeline.job.calls import Limits
from pipeline.job.provider import ProviderSettings
from pipeline.providers.base import Provider, Reply, Request
from pipeline.providers.local.batches import Batcher, one_blas_thread, usable_cores
from pipeline.providers.local.files import DEFAULT_MODEL, ModelFiles
from pipeline.providers.local.hypotheses import RECIPE, answer, hypotheses, readable
from pipeline.questions import Boolean, Question

if TYPE_CHECKING:
    from pipeline.providers.local.deberta import Deberta

T = TypeVar("T")

MAX_TOKENS = 512
_MAX_HYPOTHESIS_TOKENS = 448
# Far more than 512 tokens can spell. Longer text is refused without the cost of tokenizing it.
_MAX_CHARS = 64 * MAX_TOKENS


class Local(Provider):
    """Needs no key and costs nothing. On one machine, an answer depends only on its state and its question."""

    usd_per_million_input_tokens = 0.0
    can_pack = False
    is_paced = False

    def __init__(self, settings: ProviderSettings, questions: Mapping[str, Question], limits: Limits) -> None:
        super().__init__(settings, questions, limits)
        _refuse_hosted_settings(settings)
        self._files = ModelFiles(settings.model or DEFAULT_MODEL)
        self._hypotheses = {name: hypotheses(question) for name, question in questions.items()}
        self._refuse_twins()
        self._resources = AsyncExitStack()
        self.model = self._files.name
        texts = [text for groups in self._hypotheses.values() for text in chain(*groups)]
        self._longest_hypothesis_chars = max(map(len, texts))
        # Rows with many hypotheses fill batches by themselves, and a stop loses the work done on unfinished rows.
        self.batch_rows = min(256, max(16, 4096 // len(texts)))

    @cached_property
    def url(self) -> str:  # type: ignore[override]
        """Names the weights and the recipe, so that a change to either is not served old answers."""
        return f"local:{self._files.version()}/recipe-{RECIPE}"

    async def open(self, *, threads: int | None = None) -> None:
        async with AsyncExitStack() as resources:
            resources.enter_context(one_blas_thread())
            model = await _in_daemon_thread(self._load)
            self._tokens = {name: self._tokenize_hypotheses(name) for name in self.questions}
            self._batcher = Batcher(model, min(threads or usable_cores(), usable_cores()))
            resources.push_async_callback(self._batcher.close)
            self._resources = resources.pop_all()

    async def ask(self, request: Request) -> Reply:
        endings = [tokens for name in request.questions for tokens in self._tokens[name]]
        premise = self._tokenize_state(_premise(request), room=MAX_TOKENS - max(map(len, endings)))
        log_odds = iter(await asyncio.gather(*(self._batcher.submit(premise, ending) for ending in endings)))
        numbers: list[float] = []
        for name in request.questions:
            groups = [list(islice(log_odds, len(group))) for group in self._hypotheses[name]]
            numbers += answer(self.questions[name], groups)
        tokens_read = sum(len(premise) + len(ending) for ending in endings)
        return Reply([numbers], {}, self.model, input_tokens=tokens_read, output_tokens=0, cost_usd=0.0)

    async def close(self) -> None:
        await self._resources.aclose()

    def body(self, request: Request) -> bytes:
        asked = {name: list(chain(*self._hypotheses[name])) for name in request.questions}
        return msgspec.json.encode({"model": self.model, "premise": _premise(request), "hypotheses": asked})

    def fits(self, *, state_tokens: float, question_tokens: float, longest_question_tokens: float) -> bool:
        # The model reads one hypothesis at a time, never a whole question.
        return state_tokens + self._longest_hypothesis_chars / 4 + 3 <= MAX_TOKENS

    def _refuse_twins(self) -> None:
        first: dict[tuple[str, ...], str] = {}
        for name, question in self.questions.items():
            twin = first.setdefault((question.type, *sorted(chain(*self._hypotheses[name]))), name)
            if not isinstance(question, Boolean) and question.instructions != self.questions[twin].instructions:
                raise JobError(
                    f"`questions.{twin}` and `questions.{name}` differ only in `instructions`. The local model reads "
                    f"only the `criteria` of a {question.type}, so both would get the same answers. "
                    "Word each one's criteria so that they say what is asked."
                )

    def _load(self) -> "Deberta":
        from tokenizers import Tokenizer

        from pipeline.providers.local.deberta import Deberta

        folder = self._files.fetch()
        try:
            model = Deberta(folder)
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
            # A missing weight then shows here, not as a crash on the first row.
            model.log_odds([self._encode("")])
        except Exception as error:  # tokenizers and safetensors raise nothing narrower.
            reason = f"it has no {error}" if isinstance(error, KeyError) else printable(str(error))
            raise JobError(
                f"`provider.model`: cannot load {folder}: {reason}. "
                "It must hold a whole DeBERTa-v3 entailment model, in float16 or float32."
            ) from error
        return model

    def _encode(self, text: str) -> list[int]:
        """[CLS] text [SEP]. A "[SEP]" in the text stays text, and the tokenizer's own truncation is off."""
        return self._tokenizer.encode(text, encode_special_tokens=True, padding=None, truncation=None).ids

    def _tokenize_hypotheses(self, name: str) -> list[list[int]]:
        endings = [self._encode(text)[1:] for text in chain(*self._hypotheses[name])]
        if (longest := max(map(len, endings))) > _MAX_HYPOTHESIS_TOKENS:
            raise JobError(
                f"`questions.{name}` has a text of {longest:,} tokens, and the local model reads {MAX_TOKENS} with "
                f"the state. Shorten its instructions and each criterion to {_MAX_HYPOTHESIS_TOKENS} or fewer."
            )
        return endings

    def _tokenize_state(self, text: str, *, room: int) -> list[int]:
        if len(text) > _MAX_CHARS or len(tokens := self._encode(text)) > room:
            raise RowError(
                "too_long",
                f"the state is longer than the {room} tokens that the local model can read. "
                f"Set `max_state_chars` to cut it; about {round(room * 3, -2)} suits English",
            )
        return tokens


def _premise(request: Request) -> str:
    (state,) = request.states
    return readable(msgspec.json.decode(state))


def _refuse_hosted_settings(settings: ProviderSettings) -> None:
    for key in ("url", "api_key_env", "usd_per_million_input_tokens"):
        if getattr(settings, key):
            raise JobError(
                f"`provider.{key}` does not apply to `local`, which is free and calls no service. Remove it."
            )


def _in_daemon_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, but Ctrl-C does not have to wait for a download to end."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="local-model-load", daemon=True).start()
    return asyncio.wrap_future(result)
