"""A loopback stand-in for the three hosted services. It shares no code with the pipeline, so it can check it."""

from .modes import expected_answer
from .server import Simulator
from .service import Service

__all__ = ["Service", "Simulator", "expected_answer"]
