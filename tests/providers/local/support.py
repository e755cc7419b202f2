"""The local provider, driven as the engine drives it."""

import asyncio
import csv
import json

from pipeline.job.calls import Limits
from pipeline.job.examples import Examples
from pipeline.job.provider import ProviderSettings
from pipeline.providers.base import Request
from pipeline.providers.local.provider import Local
from tests.harness import ROOT

TEAMS = ["billing", "shipping", "technical", "account"]

with (ROOT / "data" / "tickets.csv").open(encoding="utf-8", newline="") as stream:
    TICKETS = list(csv.DictReader(stream))


def state(value):
    return json.dumps(value).encode()


def local(questions, examples=None, model="xsmall", **settings):
    """`examples` maps a question's name to the label index of each text."""
    parts = {part: asked for name, question in questions.items() for part, asked in question.parts(name).items()}
    provider = Local(ProviderSettings(name="local", model=model, **settings), parts, Limits())
    labels = {name: {state(text): label for text, label in own.items()} for name, own in (examples or {}).items()}
    provider.learn(Examples(labels))
    return provider


def request(provider, value, *questions):
    return Request((state(value),), questions or tuple(provider.questions))


def send(provider, *requests, threads=1):
    """An answer or an error for each request."""

    async def main():
        await provider.open(threads=threads)
        try:
            return await asyncio.gather(*map(provider.send, requests), return_exceptions=True)
        finally:
            await provider.close()

    return asyncio.run(main())


def numbers(provider, values):
    """A line of all the questions' numbers for each state."""
    requests = [request(provider, value) for value in values]
    return provider.read(requests, send(provider, *requests)).answers
