"""Just enough HTTP/1.1 to be cheap: in benchmarks the simulator shares its cores with the client."""

import asyncio
import json
import socket
import struct
import threading
import time
from dataclasses import asdict
from functools import lru_cache
from urllib.parse import urlsplit

import uvloop

from .dialects import DIALECTS
from .service import Service

CONTROL_PATH = "/control"
TRICKLE_INTERVAL_S = 0.1


class Simulator(Service):
    """Serves on a free loopback port, from a thread, inside a `with` block. `Settings` lists the keywords."""

    def __init__(self, *, ssl=None, **settings):
        super().__init__(**settings)
        self.connections = set()
        self._ssl = ssl
        self._errors = []
        self._due = {}

    def later(self, delay_s, send, reply):
        """Replies that are due in the same millisecond share a timer."""
        due_ms = round((self.loop.time() + delay_s) * 1000)
        if due_ms not in self._due:
            self._due[due_ms] = []
            self.loop.call_at(due_ms / 1000, self._send_due, due_ms)
        self._due[due_ms].append((send, reply))

    def _send_due(self, due_ms):
        for send, reply in self._due.pop(due_ms):
            send(*reply)

    def url(self, dialect="typesafe"):
        return f"{'https' if self._ssl else 'http'}://127.0.0.1:{self.port}{DIALECTS[dialect].path}"

    def __enter__(self):
        self.loop = uvloop.new_event_loop()
        listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.port = listener.getsockname()[1]
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self.loop.run_until_complete, args=[self._serve(listener)], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self.loop.close()
        if self._errors:  # or a mistake in a test's script would pass for a dropped connection
            raise self._errors[0]

    async def _serve(self, listener):
        server = await self.loop.create_server(lambda: Connection(self), sock=listener, ssl=self._ssl, backlog=4096)
        await self._stop.wait()
        server.close()
        for connection in list(self.connections):
            connection.transport.abort()
        await asyncio.sleep(0)

    def handle(self, method, path, headers, content):
        try:
            if path == CONTROL_PATH:
                return 0, None, 200, {}, json.dumps(self._control(**json.loads(content or "{}"))).encode()
            return super().handle(method, path, headers, content)
        except Exception as error:
            self._errors.append(error)
            raise

    def _control(self, reset=False, **settings):
        """How another process changes the settings and reads the counters."""
        self.configure(**settings)
        if reset:
            self.reset()
        counters = ("calls", "refused", "max_in_flight", "first_call_time", "last_call_time")
        clocks = {"time": time.monotonic(), "cpu_s": time.process_time()}
        return asdict(self.bill) | {name: getattr(self, name) for name in counters} | clocks


class Connection(asyncio.Protocol):
    def __init__(self, simulator):
        self.simulator = simulator
        self.parts = []
        self.missing = 0  # bytes of the body, once its length is known
        self.waiting = False

    def connection_made(self, transport):
        self.transport = transport
        self.simulator.connections.add(self)

    def connection_lost(self, error):
        self.simulator.connections.discard(self)
        self._land()

    def data_received(self, data):
        self.parts.append(data)
        self.missing -= len(data)
        if self.missing > 0:
            return
        head, blank_line, content = b"".join(self.parts).partition(b"\r\n\r\n")
        if not blank_line:
            return
        method, path, headers, length = _parse_head(head)
        if length is None:
            content = _join_chunks(content)
        else:
            self.missing = length - len(content)
        if content is None or self.missing > 0:
            return
        self.parts.clear()  # no client pipelines its requests
        simulator = self.simulator
        if path != CONTROL_PATH:
            self.waiting = True
            simulator.in_flight += 1
            simulator.max_in_flight = max(simulator.max_in_flight, simulator.in_flight)
        self.closing = headers.get("connection") == "close"
        delay_s, *reply = simulator.handle(method, path, headers, content)
        if delay_s:
            simulator.later(delay_s, self._send, reply)
        else:
            self._send(*reply)

    def _send(self, fault, status, headers, body):
        transport = self.transport
        if transport.is_closing() or fault == "hang":
            return
        if fault == "reset":
            # Closing with a zero linger time sends RST instead of FIN.
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            transport.abort()
            return
        head = _format_head(status, headers, len(body))
        if fault == "trickle":
            transport.write(_format_head(status, headers, 10**6))
            self._trickle()
            return
        self._land()
        transport.write(head + (body[: len(body) // 2] if fault == "cut" else body))
        if fault == "cut" or self.closing:
            transport.close()

    def _trickle(self):
        """Never idle and never done, so only a deadline for the whole call ends it."""
        if not self.transport.is_closing():
            self.transport.write(b" ")
            self.simulator.loop.call_later(TRICKLE_INTERVAL_S, self._trickle)

    def _land(self):
        self.simulator.in_flight -= self.waiting
        self.waiting = False


@lru_cache(maxsize=4096)
def _parse_head(head):
    """The method, path, headers and body length, which is None for a chunked body."""
    request_line, *lines = head.decode("latin-1").split("\r\n")
    method, target, _ = request_line.split(" ")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    length = None if headers.get("transfer-encoding") == "chunked" else int(headers.get("content-length", 0))
    return method, urlsplit(target).path, headers, length


def _join_chunks(buffer):
    """None until the last chunk has arrived."""
    chunks, position = [], 0
    while (end := buffer.find(b"\r\n", position)) >= 0:
        size = int(buffer[position:end], 16)
        position = end + size + 4
        if size == 0 and position <= len(buffer):
            return b"".join(chunks)
        chunks.append(buffer[end + 2 : position - 2])
    return None


def _format_head(status, headers, length):
    fields = {"content-type": "application/json", "content-length": length}
    for name, value in (headers or {}).items():
        fields[name.lower()] = value
    lines = "".join([f"{name}: {value}\r\n" for name, value in fields.items()])
    return f"HTTP/1.1 {status} Simulated\r\n{lines}\r\n".encode("latin-1")
