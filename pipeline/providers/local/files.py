"""Where the local model's files are: a pinned revision on Hugging Face, or the user's own folder."""

import hashlib
from pathlib import Path

from pipeline.errors import JobError, RunStopped, printable

DEFAULT_MODEL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"
REVISIONS = {
    DEFAULT_MODEL: "262ae02f29173eec1c250f90804dc7edc677dcff",
    "MoritzLaurer/deberta-v3-base-zeroshot-v2.0": "8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8",
}
FILES = ("config.json", "tokenizer.json", "model.safetensors")


class ModelFiles:
    """The files behind `provider.model`. Building one reads none of them."""

    def __init__(self, model: str) -> None:
        self._folder = None if model in REVISIONS else _checked_folder(model)
        self.name = self._folder.name if self._folder else model

    def version(self) -> str:
        """Changes when the files do. A folder is hashed, since retrained weights keep their size."""
        if self._folder is None:
            return REVISIONS[self.name]
        digest = hashlib.sha256()
        try:
            for name in FILES:
                with (self._folder / name).open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise JobError(f"`provider.model`: cannot read {error.filename}: {error.strerror}.") from error
        return digest.hexdigest()[:40]

    def fetch(self) -> Path:
        """The folder that holds the files. Uses the network only for those that are not cached yet."""
        if self._folder:
            return self._folder
        from huggingface_hub import constants, hf_hub_download

        # The environment variable is read at import, which the host program may already have done.
        constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            paths = [hf_hub_download(self.name, name, revision=REVISIONS[self.name]) for name in FILES]
        except Exception as error:  # Its HTTP client and its Xet downloader share no narrower type.
            raise RunStopped(
                f"Could not download {self.name} from Hugging Face: {printable(str(error))}\n"
                f"Check the connection and run again, or set `provider.model` to a folder with its {', '.join(FILES)}."
            ) from error
        return Path(paths[0]).parent


def _checked_folder(model: str) -> Path:
    folder = Path(model).expanduser().absolute()
    if not folder.is_dir():
        raise JobError(
            f"`provider.model`: {printable(model)!r} is neither a folder nor one of {', '.join(REVISIONS)}. "
            "For another DeBERTa-v3 entailment model, download it and name its folder."
        )
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise JobError(f"`provider.model`: {folder} has no {', '.join(missing)}. Name the folder of a saved model.")
    return folder
