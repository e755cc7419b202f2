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
    skip_rows: Annotated[int, Field(ge=0)] | None = Field(None, description="Lines above a CSV file's header.")
