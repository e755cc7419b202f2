"""What the tests of evaluation and review share."""

import os
import shutil
import subprocess
from pathlib import Path

import openpyxl
import pytest
from typer.testing import CliRunner

from pipeline.cli.main import app
from pipeline.job.loading import load_job
from pipeline.quality.review import write_review

FIXTURES = Path(__file__).parent / "fixtures"
TEAM = "team: right label"


def invoke(*arguments):
    """The command, in this process. Errors of the pipeline are raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def save_with_libreoffice(paths, folder):
    if not shutil.which("soffice") and os.environ.get("CI") != "true":
        pytest.skip("LibreOffice's soffice is not on PATH")
    profile = f"-env:UserInstallation={(folder.parent / 'profile').as_uri()}"
    convert = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", folder, *paths]
    subprocess.run(convert, check=True, capture_output=True, timeout=120)


class Sheet:
    def __init__(self, path):
        self.path, self.book = Path(path), openpyxl.load_workbook(path)
        self.tab = self.book["Review"]
        headings, *rows = self.tab.iter_rows()
        self.rows = [{heading.value: cell for heading, cell in zip(headings, row, strict=True)} for row in rows]

    def column(self, heading, why=""):
        return [row[heading].value for row in self.rows if row["why"].value.startswith(why)]

    def fill(self, heading, values, why=""):
        """Returns what was filled in, by state."""
        pairs = list(zip((row for row in self.rows if row["why"].value.startswith(why)), values, strict=False))
        for row, value in pairs:
            row[heading].value = value
        self.book.save(self.path)
        return {row["state"].value: value for row, value in pairs}


def review(project, name="review.xlsx", **options):
    return Sheet(write_review(load_job(project.job), path=str(project.folder / name), **options).output)


def corrected(project, name="team", sheet="review.xlsx"):
    project.set(corrections=sheet).run()
    return {row["text"]: row[name] for row in project.labeled() if row[f"{name}_corrected"]}
