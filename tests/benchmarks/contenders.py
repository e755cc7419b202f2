"""The command line of each contender: ours, and the peers at the best settings found."""

import io
import json
import subprocess
import sys
import tarfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
COMMAND = Path(sys.executable).with_name("jev-pipeline")
OUTPUT = "labeled.parquet"
RELEASE = "e06dac8"  # version 0.1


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


@dataclass
class Jevpipe:
    """It reads and writes lines. Turning Parquet into these and back is not timed."""

    name: str = "jevpipe"
    concurrency: int = 512

    def command(self, folder, source, url, questions):
        if not url.startswith("http://127.0.0.1:"):
            raise ValueError("The peers may only be pointed at the simulator.")
        # Its URL comes from this file alone, and without it the calls would go to the live service.
        base_url = url.removesuffix("/v1/systemone")
        (folder / "jevpipe.toml").write_text(f'provider = "typesafe"\nbase-url = "{base_url}"\n')
        (folder / "questions.json").write_text(json.dumps(questions).replace('"boolean"', '"noul"'))
        (folder / "rows.txt").write_text("\n".join(pq.read_table(source)["text"].to_pylist()) + "\n")
        program = install_peers().with_name("jevpipe")
        options = f"-f questions.json --model jev-1.14.0 --concurrency {self.concurrency}"
        line = f'JEVPIPE_CONFIG="$PWD/jevpipe.toml" exec "$0" map {options} rows.txt > answers.jsonl'
        return ["/bin/sh", "-c", line, program]

    def write_output(self, folder):
        with (folder / "answers.jsonl").open() as lines:
            answers = (json.loads(line)["answers"] for line in lines)
            rows = [
                {
                    "urgent_probability": each["urgent"]["noul"],
                    "team": each["team"]["choice"],
                    "frustration": each["frustration"]["score"],
                }
                for each in answers
            ]
        pq.write_table(pa.Table.from_pylist(rows), folder / OUTPUT)


@dataclass
class ClientAlone(Jevpipe):
    """Our HTTP client on jevpipe's files, with no checks, store or budget."""

    name: str = "pyreqwest alone"

    def command(self, folder, source, url, questions):
        super().command(folder, source, url, questions)
        return [sys.executable, HERE / "client_alone.py", url, str(self.concurrency)]


@cache
def install_peers(name="peers", pins=HERE / "peers.txt"):
    """Returns the Python of an environment that holds the pinned peers."""
    environment = ROOT / f".venv-{name}"
    python, installed = environment / "bin/python", environment / pins.name
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"Installing the peers into {environment.name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", pins], check=True)
        installed.write_text(pins.read_text())
    return python


def unpack_release(bench):
    """Returns a folder that holds the released package, or None where the checkout has no history."""
    archive = subprocess.run(["git", "archive", RELEASE, "pipeline"], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        print("  version 0.1 is not in this checkout's history", flush=True)
        return None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := bench.folder(), filter="data")
    return folder


def ultralightspeed(**settings):
    return Peer("jev-ultralightspeed", "ultralightspeed", settings)


def jevaro(**settings):
    return Peer("jevaro", "jevaro", settings)
