"""BLEU and chrF, of files or of lists of sentences."""

# mypy: no-implicit-reexport

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _native
from ._types import StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _flags

# A file, or its lines.
Text: TypeAlias = StrPath | Iterable[str]
Texts: TypeAlias = Text | Iterable[os.PathLike[str] | Iterable[str]]


class Scores(dict[str, Any]):
    """The figures by name, such as "bleu" and "chrf". `report` is what the command prints."""

    report: str


def score(
    sys: Text, ref: Texts, *, paired_bs: Texts | None = None, **flags: Unpack[_flags.Score]
) -> Scores:
    """Scores the translations in `sys` against the references in `ref`.

    Each is a file, or a list of sentences. Several references, or several other systems in
    `paired_bs`, are a list of such lists, or of `Path`s.
    """
    in_memory: dict[str, Iterable[str]] = {}

    def one(name: str, text: Text) -> StrPath:
        if isinstance(text, str | os.PathLike):
            return text
        in_memory[name] = text
        return name

    def several(name: str, texts: Texts) -> list[StrPath]:
        if isinstance(texts, str | os.PathLike):
            return [texts]
        items: list[Any] = list(texts)
        if not items or any(not is_a_whole_text(item) for item in items):
            return [one(f"<{name}>", items)]
        return [one(f"<{name} {number}>", item) for number, item in enumerate(items, 1)]

    named = {
        "sys": one("<sys>", sys),
        "ref": several("ref", ref),
        "paired_bs": None if paired_bs is None else several("paired_bs", paired_bs),
    }
    report, figures = _native.score({**named, **flags}, in_memory)
    scores = Scores({name: json.loads(figure) for name, figure in figures})
    scores.report = report
    return scores


def is_a_whole_text(item: object) -> bool:
    return isinstance(item, os.PathLike | Iterable) and not isinstance(item, str)
