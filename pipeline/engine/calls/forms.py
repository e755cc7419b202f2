"""How a job's answers are laid out: as columns of one matrix in memory, and as forms in the store."""

from functools import cache
from hashlib import sha256
from itertools import accumulate, pairwise

from msgspec import json

from pipeline.engine.calls.request_size import RequestSizes
from pipeline.providers.base import Provider
from pipeline.store import Field, Form


def scope_of(provider: Provider) -> str:
    """Equal for jobs that may use each other's answers."""
    return sha256(json.encode([provider.settings.name, provider.url, provider.model])).hexdigest()[:32]


class Forms:
    def __init__(self, provider: Provider, sizes: RequestSizes) -> None:
        self.scope = scope_of(provider)
        self.questions = provider.questions
        self.names = tuple(provider.questions)
        self.keys = {name: provider.answer_key(name) for name in self.names}
        self.place_of = {key: place for place, key in enumerate(self.keys.values())}
        """By key: where a question is among `names`."""
        self._sizes = sizes
        self.columns = cache(self._columns)
        self.form = cache(self._form)

    def _columns(self, names: tuple[str, ...]) -> list[slice]:
        """Where each of these questions lies, when their answers are put end to end."""
        edges = accumulate((self.questions[name].width for name in names), initial=0)
        return [slice(start, end) for start, end in pairwise(edges)]

    def _form(self, names: tuple[str, ...], layout: str, model: str) -> Form:
        shares = self._sizes.shares(names)
        fields = [
            Field(self.keys[name], self.questions[name].width, share) for name, share in zip(names, shares, strict=True)
        ]
        return Form(self.scope, layout, model, tuple(fields))
