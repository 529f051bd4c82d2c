"""Timing commands in alternating slices, so that a shared machine's slow spells hit all alike."""

import json
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, field

POLL_SECONDS = 0.005


@dataclass
class Timed:
    """A command whose clock runs only during its own slices."""

    command: list[str]
    seconds: float = 0.0
    # The peak resident size of its largest process, once it has ended.
    megabytes: float | None = None
    # Each training record's time on that clock, and its mean tokens in an update.
    records: list[tuple[float, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process: subprocess.Popen[bytes] | None = None

    def output(self) -> str:
        return os.pread(self.log.fileno(), 1 << 24, 0).decode(errors="replace")

    def run_for(self, seconds: float) -> None:
        started = time.perf_counter()
        if self.process is None:
            self.process = subprocess.Popen(
                self.command, stdout=self.log, stderr=self.log, start_new_session=True
            )
        os.killpg(self.process.pid, signal.SIGCONT)
        while (elapsed := time.perf_counter() - started) < seconds and self.megabytes is None:
            time.sleep(POLL_SECONDS)
            ended, status, usage = os.wait4(self.process.pid, os.WNOHANG)
            self.note_records(self.seconds + time.perf_counter() - started)
            if ended:
                self.megabytes = usage.ru_maxrss / 1024
                if status != 0:
                    raise RuntimeError(f"{' '.join(self.command)} failed:\n{self.output()[-2000:]}")
        if self.megabytes is None:
            os.killpg(self.process.pid, signal.SIGSTOP)
        self.seconds += elapsed

    def note_records(self, now: float) -> None:
        lines = [line for line in self.output().split("\n")[:-1] if '"wpb":' in line]
        for line in lines[len(self.records) :]:
            self.records.append((now, float(json.loads(line[line.index("{") :])["wpb"])))

    def tokens_per_second(self, interval: int) -> float:
        """The steady state: from the first record on, with `interval` updates to each."""
        tokens = interval * sum(mean for _, mean in self.records[1:])
        return tokens / (self.records[-1][0] - self.records[0][0])

    def stop(self) -> None:
        if self.process is not None and self.megabytes is None:
            os.killpg(self.process.pid, signal.SIGKILL)


def in_turns(commands: list[list[str]], slices: list[float]) -> list[Timed]:
    """Runs each command for its slice of seconds, round and round, until all have ended."""
    runs = [Timed(command) for command in commands]
    try:
        while any(run.megabytes is None for run in runs):
            for run, seconds in zip(runs, slices, strict=True):
                if run.megabytes is None:
                    run.run_for(seconds)
    finally:
        for run in runs:
            run.stop()
    return runs
