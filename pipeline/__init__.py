"""Label datasets with typed questions. Names load on first use, so that the command starts at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline.errors import BudgetReached, JobError, PipelineError, RunStopped

if TYPE_CHECKING:
    from pipeline.api import Boolean, Choice, Plan, Score, Summary, Tags, alabel, evaluate, label, plan, run
    from pipeline.spend.statement import costs

__all__ = [
    "Boolean",
    "BudgetReached",
    "Choice",
    "JobError",
    "PipelineError",
    "Plan",
    "RunStopped",
    "Score",
    "Summary",
    "Tags",
    "alabel",
    "costs",
    "evaluate",
    "label",
    "plan",
    "run",
]
_HOMES = {"costs": "pipeline.spend.statement"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "pipeline.api")), name)


def __dir__() -> list[str]:
    return __all__
