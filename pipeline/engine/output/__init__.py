"""A run's output: what is left to label, whether the rows are fit to publish, and what became of them."""

from pipeline.engine.output.publisher import Output
from pipeline.engine.output.shifts import Drift
from pipeline.tables.sinks.folder import input_memo

__all__ = ["Drift", "Output", "input_memo"]
