"""`ferroseq midi`: MIDI files to octuples, and back."""

# mypy: no-implicit-reexport

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from . import _native
from ._types import Octuples, Paths, StrPath

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Unpack

    from . import _flags

__all__ = ["FIELDS", "decode", "encode", "tokens"]

# The columns of a song's array.
FIELDS = ("bar", "position", "instrument", "pitch", "duration", "velocity", "signature", "tempo")


def tokens(file: StrPath, **flags: Unpack[_flags.MidiTokens]) -> NDArray[np.int64]:
    """A song as [notes, 8]."""
    import numpy as np

    numbers = _native.run("midi.tokens", {"file": file, **flags}).split()
    return np.array(numbers, np.int64).reshape(-1, len(FIELDS))


def encode(inputs: Paths, out: StrPath, **flags: Unpack[_flags.MidiEncode]) -> str:
    """Writes a collection's splits into the folder `out`. Returns the line that counts them."""
    return _native.run("midi.encode", {"inputs": inputs, "out": out, **flags}).rstrip("\n")


def decode(file: StrPath | Octuples, out: StrPath) -> Path:
    """Writes a MIDI file from what `tokens` returns, or from a file of octuples. Returns `out`."""
    if isinstance(file, str | os.PathLike):
        _native.run("midi.decode", {"file": file, "out": out})
    else:
        _native.save_notes(file, out)
    return Path(out)
