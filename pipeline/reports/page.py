"""Filling a template. A page holds its own styles and charts, and no script."""

import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from pipeline.causes import explain
from pipeline.clock import Clock
from pipeline.errors import printable
from pipeline.reports import charts, confusion, verdicts
from pipeline.reports.spend_figures import cost_in_words
from pipeline.spend import cells
from pipeline.units import BOUND_BY, compact, counted, dollars, duration, percent

_MOST_CHARS = 2000
_CHAR_EM, _CELL_GAP_EM = 0.62, 1
_NARROWEST_WRAPPED_CHARS = 16


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        extensions=["jinja2.ext.do"],
        trim_blocks=True,
        lstrip_blocks=True,
    )
    figures = (compact, cost_in_words, counted, dollars, duration, percent)
    texts = (isolated, name_class, printable, prose, width_em)
    environment.filters |= {each.__name__: each for each in (*figures, *texts)}
    environment.filters |= {"number": "{:,}".format, "score": "{:.2f}".format}
    environment.globals |= {"charts": charts, "cells": cells, "confusion": confusion, "verdicts": verdicts}
    environment.globals |= {"explain": explain, "BOUND_BY": BOUND_BY}
    return environment.get_template(template).render(now=Clock().utc(), **values)


def isolated(text: object) -> Markup:
    """A user's text, kept apart so that a right-to-left name reorders nothing around it."""
    return Markup("<bdi>{}</bdi>").format(printable(str(text), _MOST_CHARS))


def prose(message: str) -> Markup:
    """A message that was written for the terminal, with what it puts in backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(message, _MOST_CHARS)))))


def name_class(name: str) -> str:
    """How a table's cell takes a name: a long one wraps, and has a line of its own on a card."""
    if not name:
        return "blank"
    return "long" if len(name) > _NARROWEST_WRAPPED_CHARS else "short"


def width_em(table: cells.Cells) -> int:
    """The least width at which a table's figures are whole and its names readable. Below it, each row is a card."""
    chars = 0
    for place, title in enumerate(table.header):
        widest = max((len(row[place]) for row in table.rows), default=0)
        if place < table.keys:
            widest = min(widest, _NARROWEST_WRAPPED_CHARS)
        chars += max(widest, *map(len, title.split()))
    return round(chars * _CHAR_EM + (len(table.header) - 1) * _CELL_GAP_EM)
