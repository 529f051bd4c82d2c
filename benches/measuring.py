"""Running one command, and reading its speed and its memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from shapes import Shape


@dataclass
class Measurement:
    output: str
    seconds: float
    # The peak resident size of the largest process.
    megabytes: float

    def series(self, key: str) -> list[float]:
        lines = [line for line in self.output.splitlines() if f'"{key}":' in line]
        return [float(json.loads(line[line.index("{") :])[key]) for line in lines]

    def tokens_per_second(self) -> float:
        """Over all the log's intervals but the first, which has the warm-up."""
        tokens, speeds = self.series("wpb")[1:], self.series("wps")[1:]
        return sum(tokens) / sum(count / speed for count, speed in zip(tokens, speeds, strict=True))


def measure(
    command: list[str], meanwhile: Callable[[], None] = lambda: None, limit: float = float("inf")
) -> Measurement:
    """Raises TimeoutError after `limit` seconds."""
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if time.perf_counter() - started > limit:
                process.kill()
                process.wait()
                raise TimeoutError(f"over {limit:.0f} s")
            meanwhile()
            time.sleep(0.005)
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if ended[1] != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{output[-2000:]}")
    return Measurement(output, seconds, ended[2].ru_maxrss / 1024)


def twin_command(script: str, shape: Shape, *flags: str) -> list[str]:
    path = str(Path(__file__).with_name(script))
    return [sys.executable, "-B", path, f"--shape={json.dumps(asdict(shape))}", *flags]


def twin(shape: Shape, updates: int, interval: int) -> list[str]:
    return twin_command("twin.py", shape, f"--updates={updates}", f"--log-interval={interval}")
