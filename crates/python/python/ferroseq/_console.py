"""Showing a call's messages, records and progress, in a terminal and in a notebook."""

# mypy: no-implicit-reexport

from __future__ import annotations

import logging
import sys
import time
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from ._bar import Bar

LOGGER = logging.getLogger("ferroseq")
LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING, "INFO": logging.INFO}
# A shorter call has no bar.
SECONDS_BEFORE_A_BAR = 0.3


def is_watched(stream: TextIO | None) -> bool:
    """Whether it is a terminal, or the output of a notebook's cell."""
    if any(kind.__module__.startswith("ipykernel.") for kind in type(stream).__mro__):
        return True
    return hasattr(stream, "isatty") and stream is not None and stream.isatty()


class Console:
    """That of one call."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.bar: Bar | None = None

    def write(self, line: str, stream: TextIO | None) -> None:
        if stream is None:
            return
        if self.bar is None:
            stream.write(line + "\n")
        else:
            self.bar.write(line, file=stream)
        stream.flush()

    def print(self, line: str) -> None:
        self.write(line, sys.stdout)

    def message(self, level: str, prefix: str, text: str) -> None:
        """Where no one has set logging up, it is printed as the command prints it."""
        if LOGGER.hasHandlers():
            LOGGER.log(LEVELS[level], text)
        elif LEVELS[level] >= LOGGER.level:
            self.write(prefix + text, sys.stderr)

    def progress(self, done: int, total: int, unit: str, status: str) -> None:
        if self.bar is not None and self.bar.unit != unit:
            self.close()
        if self.bar is None:
            if time.monotonic() - self.started < SECONDS_BEFORE_A_BAR or not is_watched(sys.stderr):
                return
            # tqdm takes longer to import than a short call does to run.
            from ._bar import Bar

            self.bar = Bar(
                initial=done,
                total=total,
                unit=unit,
                unit_scale=unit == "B",
                postfix=status,
                leave=False,
                miniters=0,
            )
        self.bar.total = total
        self.bar.set_postfix_str(status, refresh=False)
        self.bar.update(done - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None
