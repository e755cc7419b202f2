"""What the engine asks of a provider, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from msgspec import Struct

from pipeline.job.schema import Layout, Limits, ProviderSettings
from pipeline.questions import Question


class Request(Struct, frozen=True, gc=False):
    """The named questions about each state. A state is JSON; there is exactly one unless the layout packs."""

    states: tuple[bytes, ...]
    questions: tuple[str, ...]
    layout: Layout = "none"


class Reply(Struct, frozen=True, gc=False):
    """What a request bought. Usage and cost are None when the provider does not say."""

    answers: list[list[float]]
    """For each state, the numbers of its answers end to end, as `pipeline.questions` lays them out."""
    faults: dict[int, str]
    """By state index, why some of its answers are missing."""
    model: str
    request_id: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


class Provider(ABC):
    """Answers requests. Building one checks its settings (JobError) but needs no key, network or model."""

    model: str
    """The model to ask for. With `url`, it tells this provider's stored answers from any other's."""
    url: str = ""
    usd_per_million_input_tokens: float | None = None
    max_pack_bytes: int = 16 << 20
    batch_rows: int | None = None
    """How many requests it wants open at once, if it works through them in batches. None: find out by trying."""

    def __init__(self, settings: ProviderSettings, questions: Mapping[str, Question], limits: Limits) -> None:
        self.settings = settings
        self.questions = questions
        self.limits = limits

    @abstractmethod
    async def open(self, *, threads: int | None = None) -> None:
        """Get ready to answer, on at most `threads` cores (None: all). Raises JobError or RunStopped."""

    @abstractmethod
    async def ask(self, request: Request) -> Reply:
        """Make one attempt. Raises RowError, PassingError or RunStopped. Many calls may be open at once."""

    @abstractmethod
    async def close(self) -> None:
        """Release what `open` took."""

    @abstractmethod
    def body(self, request: Request) -> bytes:
        """What the model would be given, as JSON."""

    @abstractmethod
    def fits(self, *, state_tokens: float, question_tokens: float, longest_question_tokens: float) -> bool:
        """Whether a request of this estimated size is within what the model reads."""
