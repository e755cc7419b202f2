"""A job's `input`."""

from typing import Annotated

from pydantic import Field

from pipeline.job.fields import Keyword, Name
from pipeline.questions import Settings


class Input(Settings):
    """Where rows come from."""

    path: Name = Field(description="A file, folder, glob or s3:// URI.")
    format: Keyword | None = Field(None, description="Needed only when the file's ending does not tell.")
    delimiter: Name | None = Field(None, description="The separator of a CSV file. Found from the file when unset.")
    encoding: Name | None = Field(None, description="The encoding of a text file. UTF-8 when unset.")
    skip_rows: Annotated[int, Field(ge=0)] | None = Field(None, description="Lines above the header.")
    quote: Name | None = Field(None, description="A CSV file's quote, or `none`. Found from the file when unset.")
    escape: Name | None = Field(None, description="What escapes a quote inside quotes. Found from the file when unset.")
    columns: Annotated[list[Name], Field(min_length=1)] | None = Field(
        None, description="The names of a file that has no header."
    )
    header_rows: Annotated[int, Field(ge=0)] | None = Field(
        None, description="How many rows the header takes. The first gives the names."
    )
    sheet: Name | None = Field(None, description="A workbook's sheet. The first when unset.")
