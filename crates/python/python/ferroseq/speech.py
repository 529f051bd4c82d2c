"""`ferroseq speech`: from a folder of clips to the labels that HuBERT is trained on.

Each function returns what the command would print: a line for each file that it has written.
"""

# mypy: no-implicit-reexport

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _native
from ._types import StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _flags

__all__ = ["features", "kmeans", "labels", "manifest"]


def manifest(folder: StrPath, out: StrPath, **flags: Unpack[_flags.SpeechManifest]) -> str:
    """Lists the clips beneath `folder` in train.tsv and valid.tsv, in the folder `out`."""
    return _native.run("speech.manifest", {"folder": folder, "out": out, **flags}).rstrip("\n")


def features(data: StrPath, out: StrPath, **flags: Unpack[_flags.SpeechFeatures]) -> str:
    """Stores MFCCs, or with `path` a layer's features, as NumPy files in the folder `out`."""
    return _native.run("speech.features", {"data": data, "out": out, **flags}).rstrip("\n")


def kmeans(
    data: StrPath, out: StrPath, *, clusters: int, **flags: Unpack[_flags.SpeechKmeans]
) -> str:
    """Learns so many `clusters` of such features, and writes their centres to the file `out`."""
    given = {"data": data, "out": out, "clusters": clusters, **flags}
    return _native.run("speech.kmeans", given).rstrip("\n")


def labels(data: StrPath, kmeans: StrPath, **flags: Unpack[_flags.SpeechLabels]) -> str:
    """Writes each frame's cluster, and the dictionary of those labels."""
    return _native.run("speech.labels", {"data": data, "kmeans": kmeans, **flags}).rstrip("\n")
