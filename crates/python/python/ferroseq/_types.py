"""The types that several modules name."""

# mypy: no-implicit-reexport

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = StrPath | Iterable[StrPath]
# What a flag of no narrower type takes.
Value: TypeAlias = StrPath | float | Iterable[StrPath | float] | Mapping[str, object]
# A line of the log, or a result.
Record: TypeAlias = dict[str, Any]
# A note a row: bar, position, instrument, pitch, duration, velocity, signature, tempo.
Octuples: TypeAlias = Iterable[Iterable[int]]
