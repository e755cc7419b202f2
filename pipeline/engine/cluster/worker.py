"""What runs on a Dask worker: the job's own provider, opened once, with the key from the worker's environment."""

import asyncio
import logging
from time import monotonic

from distributed import Worker

from pipeline.errors import JobError, PipelineError
from pipeline.job.examples import Examples
from pipeline.job.schema import Job
from pipeline.providers.base import Provider, Replies, Request
from pipeline.providers.registry import build_provider

_ABANDONED_S = 3600.0  # a driver that is killed never says that it has finished

_providers: dict[str, Provider] = {}
_last_used: dict[str, float] = {}


def _is_news(record: logging.LogRecord) -> bool:
    return "answer_chunk" not in record.getMessage()


async def open_provider(run: str, job: Job, examples: Examples, url: str, dask_worker: Worker) -> None:
    logging.getLogger("distributed.worker").addFilter(_is_news)  # Dask would log a line for every chunk
    for other in [other for other, used in _last_used.items() if monotonic() - used > _ABANDONED_S]:
        await close_provider(other)
    if run not in _providers:
        provider = build_provider(job)
        provider.learn(examples)
        if provider.url != url:
            raise JobError("It has other model files than this machine. Give both the same `provider.model`.")
        await provider.open(threads=dask_worker.state.nthreads)
        _providers[run], _last_used[run] = provider, monotonic()


async def answer_chunk(run: str, requests: list[Request]) -> list[Replies | PipelineError]:
    """One attempt at each request. The driver decides on retries, so that they pass its pacer and budget."""
    provider, _last_used[run] = _providers[run], monotonic()

    async def attempt(request: Request) -> Replies | PipelineError:
        try:
            return provider.read([request], [await provider.send(request)])  # here, where the key can be redacted
        except PipelineError as error:
            return error.with_traceback(None)

    return await asyncio.gather(*map(attempt, requests))


async def close_provider(run: str) -> None:
    _last_used.pop(run, None)
    if provider := _providers.pop(run, None):
        await provider.close()
