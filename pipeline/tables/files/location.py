"""Paths on disk and on S3, behind one type."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl

import pyarrow as pa
from pyarrow import fs

from pipeline.errors import JobError, RunStopped, printable

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_S3_ADVICE = "Check the bucket's name, the AWS credentials and AWS_ENDPOINT_URL."


@dataclass(frozen=True)
class Location:
    """A file or folder, which need not exist. The path of a folder may end in a slash."""

    system: fs.FileSystem
    path: str
    server: str = ""  # the address of an S3 server other than AWS
    credentials: str = field(default="", repr=False)  # `key:secret@`, if the URI had them
    options: str = field(default="", repr=False)  # pyarrow's, from `?` on

    def __str__(self) -> str:
        return self.path if self.is_local else f"s3://{self.path}"

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=posixpath.join(self.path, name))

    @property
    def address(self) -> str:
        """What `location_of` needs to find it again. It may hold a secret, so messages use `str`."""
        return self.path if self.is_local else f"s3://{self.credentials}{self.path}{self.options}"

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, fs.LocalFileSystem)

    @property
    def is_folder(self) -> bool:
        return self.path.endswith("/")

    @property
    def name(self) -> str:
        return posixpath.basename(self.path.rstrip("/"))

    @property
    def parent(self) -> Location:
        return replace(self, path=posixpath.dirname(self.path.rstrip("/")))

    @property
    def identity(self) -> str:
        """The same for all paths that lead here. It leaves out `server`, since one server may have two names."""
        return os.path.realpath(self.path).replace(os.sep, "/") if self.is_local else str(self).rstrip("/")

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(posixpath.splitext(self.path)[1].lower())

    @property
    def ending(self) -> str:
        """What names the format: `.csv` for `Rows.CSV.gz`."""
        return posixpath.splitext(posixpath.splitext(self.path)[0] if self.compression else self.path)[1].lower()

    def beside(self, word: str) -> Location:
        """`out.word.csv.gz` for `out.csv.gz`, and `out.word/` for `out/`."""
        if self.is_folder:
            return replace(self, path=f"{self.path.rstrip('/')}.{word}/")
        stem = self.path.rsplit(".", 2 if self.compression else 1)[0]
        return replace(self, path=f"{stem}.{word}{self.path[len(stem) :]}")

    def with_siblings(self) -> list[Location]:
        """An output, and the tables that its runs may write beside it."""
        sample = self.beside("sample")
        return [self, self.beside("partial"), sample, sample.beside("partial")]

    def info(self) -> fs.FileInfo:
        return self.system.get_file_info(self.path.rstrip("/") or "/")

    def is_same(self, other: Location) -> bool:
        if self.is_local and other.is_local and os.path.exists(self.path) and os.path.exists(other.path):
            return os.path.samefile(self.path, other.path)
        return self.identity == other.identity


def location_of(location: str) -> Location:
    """The place that a path or an s3:// URI names."""
    scheme, is_uri, rest = location.partition("://")
    if not is_uri:
        path = os.path.abspath(location).replace(os.sep, "/")
        return Location(fs.LocalFileSystem(), posixpath.join(path, "") if location.endswith(("/", os.sep)) else path)
    if scheme.lower() != "s3":
        raise JobError(f"{printable(scheme)}:// locations are not supported. Use a path or an s3:// URI.")
    # A question mark is a wildcard, unless pyarrow's options follow it.
    path, *options = re.split(r"\?(?=\w+=[^?]*$)", rest)
    authority, _, key = path.partition("/")
    bucket = authority.rpartition("@")[2]
    query = "".join(options)
    try:
        system, endpoint = _s3(authority, query)
    except OSError as error:
        raise RunStopped(f"Cannot reach s3://{bucket}: {printable(str(error))} {_S3_ADVICE}") from error
    except ValueError as error:
        raise JobError(f"The URI for s3://{bucket} is not valid. Write it as s3://bucket/key.") from error
    server = endpoint.rpartition("://")[2].rstrip("/").lower()
    return Location(system, f"{bucket}/{key}", server, authority.removesuffix(bucket), f"?{query}" if query else "")


def _s3(authority: str, options: str) -> tuple[fs.FileSystem, str]:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
    if endpoint and not options and "@" not in authority:
        # Given a bare URI, pyarrow would ask AWS itself for the bucket's region.
        return fs.S3FileSystem(endpoint_override=endpoint), endpoint
    endpoint = dict(parse_qsl(options)).get("endpoint_override", endpoint)
    return fs.FileSystem.from_uri(f"s3://{authority}?{options}")[0], endpoint


@contextmanager
def reading(place: Location) -> Iterator[None]:
    """Turns what goes wrong with an input into our errors."""
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError) as error:
        reason = f"Cannot read {place}: {printable(str(error), 300).rstrip('.')}."
        if "AWS Error" in str(error):
            raise RunStopped(f"{reason} {_S3_ADVICE}") from error
        raise JobError(f"{reason} Check that it is whole, readable and in the format that its name says.") from error


@contextmanager
def writing(place: Location | str) -> Iterator[None]:
    """Turns what goes wrong with an output into our errors."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else printable(str(error), 300).rstrip(".")
        advice = _S3_ADVICE if "AWS Error" in str(error) else "Check the folder's permissions and free space."
        raise RunStopped(f"Cannot write {place}: {reason}. {advice}") from error
    except pa.ArrowException as error:
        advice = "List the columns to carry in `output.keep`, or choose another format."
        raise JobError(f"{place} cannot hold these rows: {printable(str(error)).rstrip('.')}. {advice}") from error
