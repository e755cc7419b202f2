"""Two small models on this machine's CPU. docs/local-model.md says how they answer."""

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack
from functools import cached_property

import msgspec
import numpy as np

from pipeline.errors import JobError
from pipeline.job.calls import Limits
from pipeline.job.examples import Examples
from pipeline.job.provider import ProviderSettings
from pipeline.providers.base import Effort, Provider, Replies, Request
from pipeline.providers.local import cache
from pipeline.providers.local.batches import BATCH_ROWS, BATCH_SECONDS, Batcher, one_blas_thread, usable_cores
from pipeline.providers.local.effort import Estimator, RoughCost
from pipeline.providers.local.files import EMBEDDING_MODEL, ModelFiles, entailment_files
from pipeline.providers.local.hypotheses import state_text
from pipeline.providers.local.lessons import plan_lessons, refuse_unanswerable
from pipeline.providers.local.readings import RECIPE
from pipeline.providers.local.scorer import Answer, Scorer, heads_key, with_same_examples
from pipeline.providers.local.texts import MAX_STATE_TOKENS
from pipeline.questions import Asked

_TYPICAL_STATE_BYTES = 100
_LEAST_OPEN_ROWS = 16
_WAIT_FOR_LOADER_S = 2


class Local(Provider):
    """Needs no key and costs nothing. On one machine, an answer depends only on its state, question and examples."""

    usd_per_million_input_tokens = 0.0
    can_pack = False
    is_paced = False
    learns = True

    def __init__(self, settings: ProviderSettings, questions: Mapping[str, Asked], limits: Limits) -> None:
        super().__init__(settings, questions, limits)
        _refuse_hosted_settings(settings)
        self._entailer, self._embedder = entailment_files(settings.model), ModelFiles(EMBEDDING_MODEL)
        self._resources = AsyncExitStack()
        self.model = self._entailer.name
        self._plan(Examples())

    def learn(self, examples: Examples) -> None:
        """Fitting waits for `open`. Raises JobError for a question that needs examples and has none."""
        self._plan(examples)
        refuse_unanswerable(self._lessons)

    def _plan(self, examples: Examples) -> None:
        self._lessons = plan_lessons(self.questions, examples)
        self._cost = RoughCost(self._lessons, self._entailer, self._embedder)
        batch = min(BATCH_ROWS, BATCH_SECONDS / self._cost.seconds(_TYPICAL_STATE_BYTES))
        # A batch at work on each core, and the next one waiting.
        self.batch_rows = max(_LEAST_OPEN_ROWS, round(2 * batch * usable_cores()))

    @cached_property
    def url(self) -> str:  # type: ignore[override]
        """Names the weights and the recipe, so that a change to either is not served old answers."""
        return f"local:{self._entailer.version}+{self._embedder.version}/recipe-{RECIPE}"

    def answer_key(self, name: str) -> str:
        return self._lessons[name].key

    async def open(self, *, threads: int | None = None) -> None:
        refuse_unanswerable(self._lessons)
        stopped = threading.Event()
        async with AsyncExitStack() as resources:
            resources.enter_context(one_blas_thread())
            scorer = await _in_daemon_thread(
                lambda: Scorer(self._lessons, self._entailer, self._embedder, self.url, stopped), stopped
            )
            self._batcher = Batcher(scorer.answer, min(threads or usable_cores(), usable_cores()))
            resources.push_async_callback(self._batcher.close)
            resources.callback(stopped.set)
            self._resources = resources.pop_all()

    async def send(self, request: Request) -> Answer:
        (state,) = request.states
        answer: Answer = await self._batcher.submit(state, request.questions, self._cost.seconds(len(state)))
        return answer

    def read(self, requests: Sequence[Request], landed: Sequence[Answer]) -> Replies:
        numbers = np.array([answer.numbers for answer in landed])
        usage = np.array([[answer.tokens_read, 0.0, 0.0] for answer in landed])
        return Replies(numbers, {}, {}, [self.model] * len(landed), [None] * len(landed), usage)

    async def close(self) -> None:
        await self._resources.aclose()

    def body(self, request: Request) -> bytes:
        readings = {name: self._lessons[name].reading for name in request.questions}
        asked = {name: reading.hypotheses or reading.phrases for name, reading in readings.items()}
        (state,) = request.states
        return msgspec.json.encode({"model": self.model, "premise": state_text(state), "hypotheses": asked})

    def fits(self, *, state_tokens: float, question_tokens: float, longest_question_tokens: float) -> bool:
        # The model reads one hypothesis at a time, never a whole question.
        return state_tokens <= MAX_STATE_TOKENS

    def effort(self, states: Sequence[bytes], questions: tuple[str, ...]) -> Effort:
        tokens, core_seconds = self._estimator.effort(states, questions)
        return Effort(tokens, core_seconds / usable_cores())

    def effort_to_open(self) -> Effort:
        """Of fitting the heads that are not cached yet, which takes one core. Those tokens are on no row."""
        seconds = 0.0
        for names in with_same_examples(self._lessons):
            if not cache.find(heads_key(self.url, [self._lessons[name] for name in names])):
                seconds += self._estimator.effort(list(self._lessons[names[0]].examples), names).seconds
        return Effort(0, seconds)

    @cached_property
    def _estimator(self) -> Estimator:
        return Estimator(self._lessons, self._entailer, self._embedder)


def _refuse_hosted_settings(settings: ProviderSettings) -> None:
    for key in ("url", "api_key_env", "usd_per_million_input_tokens", "options", "headers"):
        if getattr(settings, key):
            raise JobError(
                f"`provider.{key}` does not apply to `local`, which is free and calls no service. Remove it."
            )


async def _in_daemon_thread[T](work: Callable[[], T], stopped: threading.Event) -> T:
    """Like `asyncio.to_thread`, but Ctrl-C does not have to wait for a download to end."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="local-model-load", daemon=True).start()
    try:
        return await asyncio.wrap_future(result)
    except asyncio.CancelledError:
        # A process that exits while a thread is inside onnxruntime may crash.
        stopped.set()
        await asyncio.to_thread(wait, [result], _WAIT_FOR_LOADER_S)
        raise
