"""A real PostgreSQL server on loopback, in a folder of its own, run by an unprivileged user."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from glob import glob
from pathlib import Path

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
        self._databases = itertools.count()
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

        name = f"store_{next(self._databases)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)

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
