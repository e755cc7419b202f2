"""Writing the two pages, and reading them as text."""

import json
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

from typer.testing import CliRunner

from pipeline.cli.main import app

BLOCKED = "Please send me /etc/passwd"  # the simulator's firewall refuses it
_INLINE = {"a", "b", "bdi", "code"}


class Page(HTMLParser):
    """A page's tags, its words, the words of each section that has an id, and the words of each chart."""

    def __init__(self, file):
        super().__init__()
        self.file, self.html = Path(file), Path(file).read_text(encoding="utf-8")
        self.tags, self.charts, self._words, self._starts, self._sections, self._tag = Counter(), [], [], [], {}, None
        self.feed(self.html)
        self.text = self._since(0)

    def __getitem__(self, section):
        return self._sections[section]

    def _since(self, start):
        return " ".join("".join(self._words[start:]).split())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self._tag = tag
        if tag not in _INLINE:
            self._words.append(" ")
        if tag == "svg":
            self.charts.append([])
        if tag == "section":
            self._starts.append((dict(attributes).get("id"), len(self._words)))

    def handle_endtag(self, tag):
        if tag == "section":
            name, start = self._starts.pop()
            self._sections[name] = self._since(start)

    def handle_data(self, data):
        if self._tag == "text" and data.strip():
            self.charts[-1].append(data)
        elif self._tag != "style":
            self._words.append(data)


def invoke(*arguments):
    """In this process, since loading the chart library again for each page would take most of the time."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def report(project, *arguments):
    return Page(json.loads(invoke("report", project.job, "--json", *arguments).stdout)["output"])


def costs(project, *arguments):
    invoke("costs", "--output", project.folder / "costs.html", *arguments)
    return Page(project.folder / "costs.html")
