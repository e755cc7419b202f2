"""Where the local model's files are: a pinned revision on Hugging Face, or the user's own folder."""

import hashlib
import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import JobError, RunStopped, printable

DEFAULT_MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
FAST_MODEL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ("config.json", "tokenizer.json", "model.safetensors")
_LONGEST_TIMEOUT_S = 24 * 3600


class Pinned(NamedTuple):
    revision: str
    layers: int
    width: int


PINNED = {
    DEFAULT_MODEL: Pinned("8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8", layers=12, width=768),
    FAST_MODEL: Pinned("262ae02f29173eec1c250f90804dc7edc677dcff", layers=12, width=384),
    EMBEDDING_MODEL: Pinned("1110a243fdf4706b3f48f1d95db1a4f5529b4d41", layers=6, width=384),
}
_ENTAILMENT_MODELS = {"base": DEFAULT_MODEL, "xsmall": FAST_MODEL}


def entailment_files(model: str | None) -> ModelFiles:
    """Those that `provider.model` names."""
    name = _ENTAILMENT_MODELS.get(model or "base", model or "")
    if name in _ENTAILMENT_MODELS.values():
        return ModelFiles(name)
    folder = _checked_folder(name)
    return ModelFiles(folder.name, folder)


class ModelFiles:
    """A pinned model's files, or those in `folder`. Building one reads none of them."""

    def __init__(self, name: str, folder: Path | None = None) -> None:
        self.name, self._folder = name, folder

    @property
    def advice(self) -> str:
        """For files that cannot be loaded."""
        if self._folder:
            return "It must hold a whole DeBERTa-v3 entailment model, in float16 or float32."
        return "Delete that model from Hugging Face's cache, and run again to download it."

    @cached_property
    def products_per_token(self) -> int:
        """In the dense layers, which are most of the work. A folder with no usable settings counts as the default."""
        _, layers, width = PINNED[DEFAULT_MODEL if self._folder else self.name]
        if self._folder:
            with suppress(OSError, ValueError, LookupError, TypeError):
                config = json.loads((self._folder / "config.json").read_bytes())
                layers, width = max(1, config["num_hidden_layers"]), max(1, config["hidden_size"])
        return 12 * layers * width**2

    @cached_property
    def version(self) -> str:
        """Changes when the files do. A folder is hashed, since retrained weights keep their size."""
        if self._folder is None:
            return PINNED[self.name].revision
        digest = hashlib.sha256()
        try:
            for name in FILES:
                with (self._folder / name).open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise JobError(f"`provider.model`: cannot read {error.filename}: {error.strerror}.") from error
        return digest.hexdigest()[:40]

    def on_disk(self) -> Path | None:
        """The folder that holds the files, or None if some are still to be downloaded."""
        if self._folder:
            return self._folder
        from huggingface_hub import try_to_load_from_cache

        paths = [try_to_load_from_cache(self.name, name, revision=self.version) for name in FILES]
        return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None

    def fetch(self) -> Path:
        """The folder that holds the files. Uses the network only for those that are not cached yet."""
        if folder := self.on_disk():
            return folder
        from huggingface_hub import constants, hf_hub_download

        # The environment variable is read at import, which the host program may already have done.
        constants.HF_HUB_DISABLE_TELEMETRY = True
        # People set a huge timeout to mean none, and the hub's HTTP client overflows on one of over 24 days.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT_S)
        constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _LONGEST_TIMEOUT_S)
        try:
            paths = [hf_hub_download(self.name, name, revision=self.version) for name in FILES]
        except Exception as error:  # Its HTTP client and its Xet downloader share no narrower type.
            mend = "copy Hugging Face's cache from a machine that has the model"
            if self.name != EMBEDDING_MODEL:
                mend = f"set `provider.model` to a folder with its {', '.join(FILES)}"
            raise RunStopped(
                f"Could not download {self.name} from Hugging Face: {printable(str(error))}\n"
                f"Check the connection and run again, or {mend}."
            ) from error
        return Path(paths[0]).parent


def _checked_folder(model: str) -> Path:
    folder = Path(model).expanduser().absolute()
    if not folder.is_dir():
        raise JobError(
            f"`provider.model`: {printable(model)!r} is neither a folder nor one of {', '.join(_ENTAILMENT_MODELS)}. "
            "For another DeBERTa-v3 entailment model, download it and name its folder."
        )
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise JobError(f"`provider.model`: {folder} has no {', '.join(missing)}. Name the folder of a saved model.")
    return folder
