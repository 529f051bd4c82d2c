"""What a run leaves: its checkpoints, and their figures from its log."""

# mypy: no-implicit-reexport

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._types import Record


@dataclass(frozen=True)
class Checkpoint:
    """A saved state of a run. It stands for its path wherever one is taken."""

    path: Path
    updates: int
    # The records of the validation and of the epoch that ended at this update, if any did.
    figures: Record = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Run:
    """Where a run has ended. It has no checkpoints with `no_save`, and no best one unvalidated."""

    best: Checkpoint | None
    last: Checkpoint | None
    # The best value of `best_checkpoint_metric`, even if nothing is saved.
    best_score: float | None
    # Those of earlier calls included.
    updates: int
    # Whether `on_record` stopped it before any of its limits.
    stopped: bool


def run_of(ending: dict[str, Any]) -> Run:
    starts = read_log(Path(ending["log"])) if ending["log"] else [[]]

    def checkpoint(saved: tuple[Path, int] | None) -> Checkpoint | None:
        if saved is None:
            return None
        path, updates = saved
        # The log may begin with another run's, which had the same folder. The latest start counts.
        is_new = updates > ending["earlier_updates"]
        found = (figures_at(updates, start) for start in (starts[-1:] if is_new else starts[::-1]))
        return Checkpoint(Path(path), updates, next(filter(None, found), {}))

    return Run(
        best=checkpoint(ending["best"]),
        last=checkpoint(ending["last"]),
        best_score=ending["best_score"],
        updates=ending["updates"],
        stopped=ending["interruption"] is not None,
    )


def read_log(path: Path) -> list[list[Record]]:
    """The records of epochs and validations, for each time that training has started."""
    starts: list[list[Record]] = [[]]
    for line in path.read_bytes().split(b"\n") if path.is_file() else []:
        try:
            record = json.loads(line)
        except ValueError:
            # A run that was killed may have left half a line.
            continue
        if "settings" in record:
            starts.append([])
        elif "update" not in record:
            starts[-1].append(record)
    return starts


def figures_at(updates: int, records: list[Record]) -> Record:
    figures: Record = {}
    for record in records:
        counts = [key for key in record if key.endswith("_num_updates")]
        # The log has six digits.
        if counts and float(record[counts[0]]) == float(f"{updates:g}"):
            for key, value in record.items():
                figures[key] = float(value) if isinstance(value, str) else value
            figures[counts[0]] = updates
    return figures
