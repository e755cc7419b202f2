"""`python -m tests.simulator [SETTINGS_JSON]` prints its TypeSafe URL and serves until its standard input closes.

POST a JSON object of settings, or {"reset": true}, to /control. The reply holds the bill and the counters.
"""

import gc
import json
import sys

from . import Simulator

gc.set_threshold(100_000)  # a call leaves no cycles behind
with Simulator(**{"log": False} | json.loads(sys.argv[1] if sys.argv[1:] else "{}")) as simulator:
    print(simulator.url(), flush=True)
    sys.stdin.read()
