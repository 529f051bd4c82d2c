"""`ferroseq tokenizer`: learning a subword model, and splitting and joining text."""

# mypy: no-implicit-reexport

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, overload

from . import _native
from ._types import Paths, StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._flags import TokenizerDecode, TokenizerEncode, TokenizerTrain

__all__ = ["decode", "encode", "train"]


def train(inputs: Paths, out: StrPath, **flags: Unpack[TokenizerTrain]) -> Path:
    """Learns a SentencePiece model, or subword-nmt's codes, from text files. Returns `out`."""
    _native.run("tokenizer.train", {"inputs": inputs, "out": out, **flags})
    return Path(out)


@overload
def encode(lines: str, **flags: Unpack[TokenizerEncode]) -> str: ...  # type: ignore[overload-overlap]
@overload
def encode(lines: Iterable[str], **flags: Unpack[TokenizerEncode]) -> list[str]: ...
def encode(lines: str | Iterable[str], **flags: Unpack[TokenizerEncode]) -> str | list[str]:
    """Each line as its tokens, with spaces between them."""
    return _convert("tokenizer.encode", lines, flags)


@overload
def decode(lines: str, **flags: Unpack[TokenizerDecode]) -> str: ...  # type: ignore[overload-overlap]
@overload
def decode(lines: Iterable[str], **flags: Unpack[TokenizerDecode]) -> list[str]: ...
def decode(lines: str | Iterable[str], **flags: Unpack[TokenizerDecode]) -> str | list[str]:
    """Each line of tokens as plain text."""
    return _convert("tokenizer.decode", lines, flags)


def _convert(
    function: str, lines: str | Iterable[str], flags: Mapping[str, object]
) -> str | list[str]:
    if isinstance(lines, str):
        return _native.tokenize(function, [lines], dict(flags))[0]
    return _native.tokenize(function, lines, dict(flags))
