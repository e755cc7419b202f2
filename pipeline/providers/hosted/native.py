"""Loading an extension module so that it outlives the thread that first wanted it."""

import sys
import threading
from contextlib import suppress
from importlib import import_module


def load_for_good(module: str) -> None:
    """Import on a thread that never ends.

    An extension that bundles mimalloc 3 crashes the process once the thread that loaded it has exited
    (https://github.com/microsoft/mimalloc/issues/1287), and every run has threads of its own.
    """
    if module in sys.modules:
        return
    loaded = threading.Event()

    def load_and_stay() -> None:
        with suppress(Exception):  # the caller's own import then reports it
            import_module(module)
        loaded.set()
        threading.Event().wait()

    threading.Thread(target=load_and_stay, name=f"{module} loader", daemon=True).start()
    loaded.wait()
