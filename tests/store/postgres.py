"""A real PostgreSQL server on loopback, in a folder of its own, run by an unprivileged user."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from glob import glob
from pathlib import Path
from queue import SimpleQueue

USER = "labels"
PASSWORD = "pa55-w0rd-zq"


def find_programs():
    """The folder of initdb and pg_ctl, or None. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class PostgresServer:
    def __init__(self, *, fsync=False):
        self._programs = find_programs()
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._owner = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        self._databases, self._in_use = 0, 0
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._options = (
            f"-c listen_addresses=127.0.0.1 -c port={self.port} -c unix_socket_directories='' "
            f"-c fsync={'on' if fsync else 'off'}"
        )

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._owner:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, self._owner)
        self._call("initdb", "-U", USER, "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        self._call("pg_ctl", "start", "--wait", "--log=log", "-o", self._options)

    def stop(self):
        """As a crash does: no connection is told, and the next start must replay the log."""
        self._call("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, database, port=None):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        import psycopg

        name = f"store_{self._in_use}"
        self._in_use += 1
        if self._in_use > self._databases:
            self._databases += 1
            with psycopg.connect(self.url("postgres"), autocommit=True) as db:
                db.execute(f"CREATE DATABASE {name}")
        else:
            with psycopg.connect(self.url(name), autocommit=True) as db:
                db.execute("DROP SCHEMA IF EXISTS jev_pipeline CASCADE")
        return self.url(name)

    def recycle(self):
        """Let `new_database` empty and reuse those that it has made, which is quicker than making more."""
        self._in_use = 0

    def _call(self, program, *arguments):
        done = subprocess.run(
            [self._programs / program, "-D", "data", *arguments],
            cwd=self._folder,
            user=self._owner,
            env={"LC_ALL": "C", "PATH": os.defpath},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr


class Link:
    """A loopback relay to a server, standing for the network: it can add delay, fall silent, or lose a reply."""

    def __init__(self, server, *, round_trip_s=0.0):
        self.is_silent = False
        self.falls_silent_at = None
        """Bytes. No request is passed on from the first that holds them."""
        self.loses_reply_to = None
        """Bytes. The next request that holds them reaches the server, and then the client's side is cut."""
        self.round_trips = 0
        self._server_port, self._delay_s = server.port, round_trip_s
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._port = self._listener.getsockname()[1]
        self._sockets = [self._listener]

    def __enter__(self):
        _start(self._accept)
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            _cut(each)
            each.close()

    def url(self, direct_url):
        return direct_url.replace(f":{self._server_port}/", f":{self._port}/")

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._server_port))
                for each in (client, server):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(each)
                replies = SimpleQueue()
                _start(self._forward_requests, client, server)
                _start(self._collect_replies, server, replies)
                _start(self._deliver_replies, replies, client)

    def _forward_requests(self, client, server):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                if self.loses_reply_to and self.loses_reply_to in data:
                    self.loses_reply_to = None
                    _cut(client)
                    server.sendall(data)
                    return  # the server is not told, and keeps the session with its locks
                if self.falls_silent_at and self.falls_silent_at in data:
                    self.is_silent = True
                if not self.is_silent:
                    server.sendall(data)
        _cut(server)

    def _collect_replies(self, server, replies):
        with suppress(OSError):
            while data := server.recv(1 << 20):
                self.round_trips += 1
                replies.put((time.monotonic() + self._delay_s, data))
        replies.put(None)

    def _deliver_replies(self, replies, client):
        with suppress(OSError):
            for due, data in iter(replies.get, None):
                time.sleep(max(0, due - time.monotonic()))
                client.sendall(data)
        _cut(client)


def _start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _cut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
