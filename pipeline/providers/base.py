"""What the engine asks of a provider, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pipeline.errors import PipelineError
from pipeline.job.calls import Layout, Limits
from pipeline.job.examples import Examples
from pipeline.job.provider import ProviderSettings
from pipeline.providers.tokens import states_tokens
from pipeline.questions import Asked


class Request(Struct, frozen=True, gc=False):
    """The named questions about each state. A state is JSON; there is exactly one unless the layout packs."""

    states: tuple[bytes, ...]
    questions: tuple[str, ...]
    layout: Layout = "none"


class Replies(Struct, frozen=True):
    """What some requests bought, as columns. A row is one state, counted through the requests in order."""

    answers: NDArray[np.float64]
    """For each row, the numbers of its answers end to end, as `pipeline.questions` lays them out. NaN where none."""
    faults: dict[int, str]
    """By row, why some of its answers are missing."""
    errors: dict[int, PipelineError]
    """By request, what `send` would have raised had it read the body. The other columns say nothing of these."""
    models: list[str]
    request_ids: list[str | None]
    usage: NDArray[np.float64]
    """For each request: input tokens, output tokens and dollars. NaN where the provider does not say."""
    warnings: list[str] = []
    """Each warning that the service attached to a reply."""

    @classmethod
    def joined(cls, parts: Sequence[Replies]) -> Replies:
        faults: dict[int, str] = {}
        errors: dict[int, PipelineError] = {}
        rows = requests = 0
        for part in parts:
            faults.update({rows + row: fault for row, fault in part.faults.items()})
            errors.update({requests + request: error for request, error in part.errors.items()})
            rows += len(part.answers)
            requests += len(part.models)
        return cls(
            np.concatenate([part.answers for part in parts]),
            faults,
            errors,
            list(chain.from_iterable(part.models for part in parts)),
            list(chain.from_iterable(part.request_ids for part in parts)),
            np.concatenate([part.usage for part in parts]),
            list(chain.from_iterable(part.warnings for part in parts)),
        )


class Effort(NamedTuple):
    tokens: float
    seconds: float


class Provider(ABC):
    """Answers requests. Building one checks its settings (JobError) but needs no key, network or model."""

    model: str
    """The model to ask for. With `url`, it tells this provider's stored answers from any other's."""
    url: str = ""
    usd_per_million_input_tokens: float | None = None
    max_pack_bytes: int = 16 << 20
    max_request_tokens: float | None = None
    """The most that one request can be billed. None where the model's limit is not known, and `fits` only guesses."""
    can_pack: bool = True
    learns: bool = False
    """Whether it makes use of the job's `examples`."""
    is_paced: bool = True
    """Whether calls go to a service, which may limit them or be down, and whose answers are worth waiting for."""
    batch_rows: int | None = None
    """How many requests it wants open at once, if it works through them in batches. None: find out by trying."""

    def __init__(self, settings: ProviderSettings, questions: Mapping[str, Asked], limits: Limits) -> None:
        self.settings = settings
        self.questions = questions
        self.limits = limits

    @abstractmethod
    async def open(self, *, threads: int | None = None) -> None:
        """Get ready to answer, on at most `threads` cores (None: all). Raises JobError or RunStopped."""

    def learn(self, examples: Examples) -> None:  # noqa: B027
        """Take the job's examples, before anything else is asked of it. Must be quick, since `plan` calls it too."""

    def effort_to_open(self) -> Effort | None:
        """What it takes once a run, for a provider that gives its `effort`."""
        return None

    @abstractmethod
    async def send(self, request: Request) -> Any:
        """Make one attempt, and return what landed, for `read`. Many calls may be open at once.

        Raises a CallError or RunStopped.
        """

    def read(self, requests: Sequence[Request], landed: Sequence[Any]) -> Replies:
        """Decode and check what `send` returned for requests of the same questions and layout. Never raises."""
        return Replies.joined(landed)

    def count_tokens(self, states: Sequence[bytes]) -> list[float]:
        """An estimate for each state."""
        return states_tokens(states)

    def answer_key(self, name: str) -> str:
        """What a question's answers are stored under: all that can change them, beyond the model and the state."""
        return self.questions[name].digest()

    def effort(self, states: Sequence[bytes], questions: tuple[str, ...]) -> Effort | None:
        """What these states would take, from a model that is not billed by Jev's tokens nor bound by a rate limit."""
        return None

    @abstractmethod
    async def close(self) -> None:
        """Release what `open` took."""

    @abstractmethod
    def body(self, request: Request) -> bytes:
        """What the model would be given, as JSON."""

    @abstractmethod
    def fits(self, *, state_tokens: float, question_tokens: float, longest_question_tokens: float) -> bool:
        """Whether a request of this estimated size is within what the model reads."""
