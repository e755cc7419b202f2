"""The command line of each contender: ours, and the peers at the best settings found."""

import json
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
COMMAND = Path(sys.executable).with_name("jev-pipeline")
OUTPUT = "labeled.parquet"


@dataclass
class Ours:
    """As users get it: the store, the ledger and the progress bar are all on."""

    name: str = "jev-pipeline"
    job: dict = field(default_factory=dict)

    def command(self, folder, source, url, questions):
        job = {
            "input": str(source),
            "state": "text",
            "questions": questions,
            "provider": {"name": "typesafe", "url": url},
            "output": OUTPUT,
            "store": "store",
        }
        (folder / "job.yaml").write_text(json.dumps(job | self.job))
        return [COMMAND, "run", "job.yaml", "--json"]


@dataclass
class Peer:
    name: str
    driver: str  # a function in peer_driver.py
    settings: dict = field(default_factory=dict)

    def command(self, folder, source, url, questions):
        job = {"driver": self.driver, "source": str(source), "url": url, "questions": questions, "output": OUTPUT}
        return [install_peers(), HERE / "peer_driver.py", json.dumps(job | self.settings)]


@cache
def install_peers():
    """Returns the Python of an environment that holds the pinned peers."""
    environment, pins = ROOT / ".venv-peers", HERE / "peers.txt"
    python, installed = environment / "bin/python", environment / pins.name
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"Installing the peers into {environment.name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", pins], check=True)
        installed.write_text(pins.read_text())
    return python


def ultralightspeed(**settings):
    return Peer("jev-ultralightspeed", "ultralightspeed", settings)


def jevaro(**settings):
    return Peer("jevaro", "jevaro", settings)
