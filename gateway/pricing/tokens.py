"""Counting text with tiktoken, in bounded time, when its vocabulary could be loaded."""

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import tiktoken

ENCODINGS = ("o200k_base", "cl100k_base")
# tiktoken is slow on a long unbroken run, and panics on a very long one, so text is counted in slices.
SLICE_CHARS = 4_096
# What is not counted in this time is bounded by its bytes.
COUNT_SECONDS_MAX = 2.0


class TokenCounter:
    def __init__(self) -> None:
        self._encodings: dict[str, tiktoken.Encoding] = {}

    def load(self) -> None:
        """Blocks, and may download. A vocabulary that can't be had is left out."""
        import tiktoken

        for name in ENCODINGS:
            try:
                self._encodings[name] = tiktoken.get_encoding(name)
            except Exception:
                continue

    def has(self, encoding: str | None) -> bool:
        return encoding in self._encodings

    def count(self, encoding: str, text: str) -> int:
        """Special-token literals count as the plain text that providers take them for."""
        encode = self._encodings[encoding].encode_ordinary
        deadline = time.monotonic() + COUNT_SECONDS_MAX
        tokens = 0
        for start in range(0, len(text), SLICE_CHARS):
            piece = text[start : start + SLICE_CHARS]
            try:
                # A cut can change how the text beside it merges.
                tokens += len(encode(piece)) + 1 if time.monotonic() < deadline else len(piece.encode())
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException:  # a Rust panic is not an Exception
                tokens += len(piece.encode())
        return tokens
