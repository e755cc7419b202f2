"""Public tasks for the local model. The recipes were chosen on each task's first rows in a seeded shuffle."""

from typing import Any, NamedTuple

import pandas as pd

from .contenders import ROOT

DATASETS = ROOT.resolve().parent / "shared" / "datasets"


class Task(NamedTuple):
    name: str
    question: dict[str, Any]
    examples: pd.DataFrame
    """Drawn from the rows that the recipes were chosen on."""
    rows: pd.DataFrame
    """All the others, in random order."""
    least: tuple[float | None, float]
    """The score to reach without examples and with them."""


def _split(name, chosen_on):
    table = pd.read_csv(DATASETS / name, dtype=str, keep_default_na=False).rename(columns={"tags": "label"})
    shuffled = table.sample(frac=1, random_state=0)[["text", "label"]]
    return shuffled[:chosen_on], shuffled[chosen_on:]


def transfers():
    seen, rest = _split("nlupp_banking_transfer.csv", 500)
    question = {"type": "boolean", "instructions": "Is this about a transfer, payment or deposit?"}
    return Task("NLU++ yes/no", question, seen[:200], rest, (0.85, 0.91))


def poems():
    seen, rest = _split("poem_sentiment.csv", 400)
    question = {
        "type": "score",
        "instructions": "What is the sentiment?",
        "criteria": ["negative", "neutral", "positive"],
    }
    return Task("Poems", question, seen[:200], rest, (0.76, 0.79))


def banking():
    seen, rest = _split("banking77.csv", 3000)
    question = {
        "type": "choice",
        "instructions": "What does the customer want?",
        "criteria": sorted(set(seen["label"])),
    }
    return Task("Banking77", question, seen.groupby("label").head(10), rest, (0.64, 0.83))


def intents():
    seen, rest = _split("nlupp_banking_tags.csv", 1000)
    tags = sorted({tag for cell in [*seen["label"], *rest["label"]] for tag in cell.split(";") if tag})
    question = {"type": "tags", "instructions": "Which intents does the message have?", "criteria": tags}
    return Task("NLU++ tags", question, seen[:500], rest, (None, 0.6))
