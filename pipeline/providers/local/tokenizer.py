"""Text as token ids, on either line of the `tokenizers` library."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any


class Tokenizer:
    """Never pads or truncates, whatever the saved settings say. A "[SEP]" in the text stays text."""

    def __init__(self, file: Path) -> None:
        import tokenizers

        saved: Any = tokenizers.Tokenizer.from_file(str(file))
        self._encode: Callable[..., Any]
        if hasattr(saved, "compile"):  # 1.0 and later
            self._encode = partial(saved.compile().encode, encode_special_tokens=True, padding=None, truncation=None)
        else:
            saved.no_padding()
            saved.no_truncation()
            saved.encode_special_tokens = True
            self._encode = saved.encode
        self.start, self.separator = self._encode("").ids

    def __call__(self, text: str) -> list[int]:
        """Without the start and separator tokens."""
        return list(self._encode(text, add_special_tokens=False).ids)
