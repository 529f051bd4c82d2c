"""The commands that are one call each."""

# mypy: no-implicit-reexport

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from . import _native
from ._types import Paths, Record, StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _flags


def json_lines(text: str) -> list[Record]:
    return [json.loads(line) for line in text.split("\n") if line]


def classify_flags(inputs: Paths | None, flags: Mapping[str, object]) -> dict[str, object]:
    return {**flags, "inputs": inputs, "json": flags.get("out") is None}


def preprocess(**flags: Unpack[_flags.Preprocess]) -> Path:
    """Tokenises text, builds dictionaries and binarises it. Returns the folder."""
    return Path(_native.run("preprocess", dict(flags)))


def validate(data: StrPath, path: StrPath, **flags: Unpack[_flags.Validate]) -> Record:
    """The loss of the model at `path` on each split, under keys such as "valid_loss"."""
    return _native.validate({"data": data, "path": path, **flags})


def generate(data: StrPath, path: Paths, **flags: Unpack[_flags.Generate]) -> str:
    """Translates a binarised split. Returns fairseq's S-, T-, H-, D- and P- lines and the score."""
    return _native.run("generate", {"data": data, "path": path, **flags})


def average(inputs: Paths, output: StrPath, **flags: Unpack[_flags.Average]) -> Path:
    """Averages the weights of several checkpoints. Returns the file."""
    return Path(_native.run("average", {"inputs": inputs, "output": output, **flags}))


def export(checkpoint: StrPath, out: StrPath, **flags: Unpack[_flags.Export]) -> Path:
    """Writes a model's weights for other tools. Returns the file or the folder."""
    return Path(_native.run("export", {"checkpoint": checkpoint, "out": out, **flags}))


def inspect(path: StrPath) -> str:
    """Describes and checks a data folder, MIDI files, a checkpoint or an export."""
    return _native.run("inspect", {"path": path})


def embed(
    inputs: Paths | None = None, *, path: StrPath, out: StrPath, **flags: Unpack[_flags.Embed]
) -> Path:
    """Writes the vectors of some songs, or of a clip of speech, to `out`, and returns that."""
    _native.run("embed", {"inputs": inputs, "path": path, "out": out, **flags})
    return Path(out)


def classify(
    inputs: Paths | None = None, *, path: StrPath, **flags: Unpack[_flags.Classify]
) -> list[Record]:
    """Labels music with the MusicBERT at `path`: a dict for each song, note or line of tokens."""
    return json_lines(_native.run("classify", {"path": path, **classify_flags(inputs, flags)}))


def fill(
    inputs: StrPath | None = None, *, path: StrPath, **flags: Unpack[_flags.Fill]
) -> list[Record]:
    """Rewrites `bars` of a MIDI file or predicts the masks in `tokens`: a dict for each file that
    is written, or for each mask."""
    return json_lines(_native.run("fill", {"inputs": inputs, "path": path, **flags, "json": True}))
