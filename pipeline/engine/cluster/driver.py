"""A provider that hands its calls to Dask workers. The driver still paces, retries, bills and stores each one.

Chunks go by `Client.run` and not as tasks, because Dask would rerun a lost task, and so pay for it, unseen.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from time import monotonic
from typing import Any
from uuid import uuid4

from distributed import Client

from pipeline.engine.cluster import worker as cluster_worker
from pipeline.errors import JobError, PassingError, PipelineError, RunStopped, printable
from pipeline.job.examples import Examples
from pipeline.job.schema import Job
from pipeline.providers.base import Provider, Replies, Request

PATIENCE_S = 15.0
_POLL_S = 0.5
_GATHER_S = 0.005
_CHUNK_REQUESTS = 32
_OPEN_ROWS = 448  # all that a lost worker can cost

_Waiting = tuple[Request, asyncio.Future[Replies]]


@dataclass
class _Worker:
    is_ready: bool = False
    open_rows: int = 0
    tasks: set[asyncio.Task[None]] = field(default_factory=set)


class Cluster(Provider):
    def __init__(self, job: Job, provider: Provider, examples: Examples, target: Client | str) -> None:
        super().__init__(provider.settings, provider.questions, provider.limits)
        self.model, self.url, self.max_pack_bytes = provider.model, provider.url, provider.max_pack_bytes
        self.usd_per_million_input_tokens, self.batch_rows = provider.usd_per_million_input_tokens, provider.batch_rows
        self.max_request_tokens, self.can_pack = provider.max_request_tokens, provider.can_pack
        self.is_paced = provider.is_paced
        self._job = job.model_copy(update={"store": None})  # its URL may hold a password, which no worker needs
        self._provider, self._examples, self._run = provider, examples, uuid4().hex
        self._address = target if isinstance(target, str) else getattr(target.scheduler, "address", "")
        self._security = None if isinstance(target, str) else target.security
        self._room = min(_OPEN_ROWS, provider.batch_rows or _OPEN_ROWS)
        self._workers: dict[str, _Worker] = {}
        self._waiting: deque[_Waiting] = deque()
        self._dispatch_timer: asyncio.TimerHandle | None = None
        self._trouble: RunStopped | None = None

    def body(self, request: Request) -> bytes:
        return self._provider.body(request)

    def count_tokens(self, states: Sequence[bytes]) -> list[float]:
        return self._provider.count_tokens(states)

    def fits(self, **tokens: float) -> bool:
        return self._provider.fits(**tokens)

    async def open(self, *, threads: int | None = None) -> None:
        try:
            self._client = await Client(
                self._address, asynchronous=True, timeout=PATIENCE_S, security=self._security, set_as_default=False
            )
        except ValueError as error:
            raise JobError(f"`cluster` is not an address like tcp://scheduler:8786: {printable(str(error))}") from None
        except OSError:
            raise RunStopped(
                f"Cannot reach a Dask scheduler at {self._address}. Start it, or mend `cluster`."
            ) from None
        self._watcher = asyncio.create_task(self._watch())
        try:
            while not self._workers or not all(worker.is_ready for worker in self._workers.values()):
                if self._trouble:
                    raise self._trouble
                await asyncio.sleep(0.02)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        self._watcher.cancel()
        addresses = list(self._workers)
        for address in addresses:
            self._drop(address)
        with suppress(Exception):  # the cluster may be gone, and has nothing of ours to lose
            async with asyncio.timeout(2):
                await self._client.run(cluster_worker.close_provider, self._run, workers=addresses, on_error="ignore")
        with suppress(Exception):
            await self._client.close(timeout=2)

    async def send(self, request: Request) -> Replies:
        reply: asyncio.Future[Replies] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, reply))
        self._dispatch_soon()
        return await reply

    async def _watch(self) -> None:
        """Follow workers as they join and leave."""
        had_workers = monotonic()
        while True:
            try:
                async with asyncio.timeout(PATIENCE_S):
                    addresses = await self._client.nthreads()
            except Exception:  # Dask has several ways to say that its scheduler is gone
                self._give_up(f"The Dask scheduler at {self._address} is lost. Run the same command when it is back.")
                for address in list(self._workers):
                    self._drop(address)
                return
            for address in self._workers.keys() - addresses:
                self._drop(address)
            for address in addresses.keys() - self._workers:
                self._workers[address] = _Worker()
                self._spawn(address, self._welcome(address))
            if addresses:
                had_workers = monotonic()
            elif monotonic() - had_workers > PATIENCE_S:
                self._give_up(f"The Dask cluster at {self._address} has no workers. Start some with `dask worker`.")
            await asyncio.sleep(_POLL_S)

    async def _welcome(self, address: str) -> None:
        try:
            theirs, ours = await self._on(address, version, "jev-pipeline"), version("jev-pipeline")
            if theirs != ours:
                raise JobError(f"It has jev-pipeline {theirs} and this machine has {ours}. Install the same on both.")
            await self._on(address, cluster_worker.open_provider, self._run, self._job, self._examples, self.url)
        except OSError:
            self._drop(address)
        except Exception as error:
            reason = error if isinstance(error, PipelineError) else f"{error}. Install jev-pipeline[cluster] on it."
            self._give_up(f"The worker {address} cannot run this job. {reason}")
        else:
            self._workers[address].is_ready = True
            self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if self._dispatch_timer is None:
            self._dispatch_timer = asyncio.get_running_loop().call_later(_GATHER_S, self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_timer = None
        ready = {address: worker for address, worker in self._workers.items() if worker.is_ready}
        if self._provider.batch_rows:
            self.batch_rows = self._room * max(1, len(ready))
        while self._waiting and self._trouble:
            _resolve(self._waiting.popleft()[1], self._trouble)
        while self._waiting and ready:
            address = min(ready, key=lambda each: ready[each].open_rows)
            worker, chunk = ready[address], list[_Waiting]()
            for _ in range(min(_CHUNK_REQUESTS, -(-len(self._waiting) // len(ready)))):
                rows = len(self._waiting[0][0].states)
                if worker.open_rows and worker.open_rows + rows > self._room:
                    break
                worker.open_rows += rows
                chunk.append(self._waiting.popleft())
            if not chunk:
                return
            self._spawn(address, self._carry(address, worker, chunk)).add_done_callback(_failing(chunk, address))

    async def _carry(self, address: str, worker: _Worker, chunk: list[_Waiting]) -> None:
        requests = [request for request, _ in chunk]
        try:
            outcomes = await self._on(address, cluster_worker.answer_chunk, self._run, requests)
        except Exception:  # whatever became of the worker, it is welcomed afresh if it is still there
            self._drop(address)
        else:
            worker.open_rows -= sum(len(request.states) for request in requests)
            for (_, reply), outcome in zip(chunk, outcomes, strict=True):
                _resolve(reply, outcome)
        self._dispatch_soon()

    async def _on(self, address: str, function: Callable[..., Any], *arguments: object) -> Any:
        return (await self._client.run(function, *arguments, workers=[address]))[address]

    def _spawn(self, address: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task, tasks = asyncio.create_task(work), self._workers[address].tasks
        tasks.add(task)
        task.add_done_callback(tasks.discard)
        return task

    def _drop(self, address: str) -> None:
        for task in self._workers.pop(address, _Worker()).tasks:
            task.cancel()

    def _give_up(self, message: str) -> None:
        self._trouble = self._trouble or RunStopped(message)
        self._dispatch_soon()


def _failing(chunk: list[_Waiting], address: str) -> Callable[[object], None]:
    """Once a chunk's task is over, those of its calls that have no outcome were lost, and may have been billed."""

    def fail(_: object) -> None:
        for _, reply in chunk:
            if not reply.done():
                reply.set_exception(PassingError("worker_lost", f"the worker {address} is gone", None, True))

    return fail


def _resolve(reply: asyncio.Future[Replies], outcome: Replies | PipelineError) -> None:
    if reply.done():
        return
    if isinstance(outcome, PipelineError):
        reply.set_exception(outcome)
    else:
        reply.set_result(outcome)
