"""Files that are slow to make and can be made again: built graphs and fitted heads."""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    """Beside the downloads, so that `HF_HOME` moves both."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE) / "jev-pipeline"


def find(key: str) -> Path | None:
    """A file's name ends in its checksum, so a damaged one is passed over and then made again."""
    with suppress(OSError):
        for file in cache_folder().glob(f"{key}.*"):
            with file.open("rb") as stream:
                if file.suffix == "." + hashlib.file_digest(stream, "sha256").hexdigest()[:32]:
                    return file
    return None


def keep(key: str, content: bytes, *, is_private: bool = False) -> Path | None:
    """The file appears whole or not at all. None where the cache cannot be written."""
    file = cache_folder() / f"{key}.{hashlib.sha256(content).hexdigest()[:32]}"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as staging:
            staged = Path(staging, file.name)
            staged.write_bytes(content)
            if is_private:
                staged.chmod(0o600)
            staged.replace(file)
    except OSError:
        return None
    return file
