import argparse
import os
import platform
import sys
import tempfile
from functools import partial
from pathlib import Path

from . import sections
from .accuracy import accuracy, against_transformers
from .cluster import cluster
from .harness import Bench, RunFailed, serve
from .lake import lake
from .packing import auto, auto_seeds
from .store import postgres
from .surface import surface

SECTIONS = sections.SECTIONS | {
    "auto": auto,
    "auto-seeds": auto_seeds,
    "lake": lake,
    "postgres": postgres,
    "cluster": cluster,
    "surface": surface,
    "accuracy": accuracy,
    "transformers": against_transformers,
}
ONLY_WHEN_NAMED = {"transformers"}  # it installs torch, which can be several GB

parser = argparse.ArgumentParser(
    prog="python -m tests.benchmarks",
    description="Times whole processes against the simulator and checks every output. Only a failed run exits 1.",
    epilog="sections, with the time of one repeat:\n"
    + "\n".join(f"  {name:14}{section.__doc__}" for name, section in SECTIONS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("sections", nargs="*", metavar="section", help="default: all but transformers")
parser.add_argument("--repeats", type=int, default=1, help="runs of each contender, whose medians are shown")
parser.add_argument("--scale", type=float, default=1, help="multiplies the rows; the targets are meant for 1")
parser.add_argument("--no-peers", action="store_true", help="run only jev-pipeline")
parser.add_argument("--only", default="", metavar="REGEX", help="surface's cases, such as 'plain: rerun' or 'report'")
options = parser.parse_args()
SECTIONS["surface"] = partial(surface, only=options.only)
if unknown := set(options.sections) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(sorted(unknown))}")

print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}.", end=" ")
print(f"The service is simulated. Medians of {options.repeats}; CPU is a share of one core.")
failed = False
for name in options.sections or [name for name in SECTIONS if name not in ONLY_WHEN_NAMED]:
    with serve() as service, tempfile.TemporaryDirectory() as scratch:
        bench = Bench(service, Path(scratch), repeats=options.repeats, scale=options.scale, peers=not options.no_peers)
        try:
            SECTIONS[name](bench)
        except RunFailed as failure:
            print(f"  FAILED {failure}", flush=True)
            failed = True
sys.exit(failed)
