"""What the comparisons share. Each script takes the binary, the data's folder and, to run only
some of its checks, a part of their names."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FERROSEQ, DATA = (Path(argument).resolve() for argument in sys.argv[1:3])


def run(command: list[str], text: str = "") -> str:
    environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    done = subprocess.run(command, input=text.encode(), capture_output=True, env=environment)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)}\n{done.stderr.decode()}")
    return done.stdout.decode()


def ferroseq(line: str) -> str:
    return run([str(FERROSEQ), *line.split()])


def filtered(line: str, lines: list[str]) -> list[str]:
    """What a ferroseq command makes of these lines on its standard input."""
    return run([str(FERROSEQ), *line.split()], "\n".join(lines) + "\n").split("\n")[:-1]


def peer(line: str) -> str:
    command, *flags = line.split()
    return run([str(Path(sys.executable).with_name(command)), *flags])


def fairseq(line: str) -> str:
    return peer(f"fairseq-{line}")


def read_lines(path: str) -> list[str]:
    return Path(path).read_text(encoding="utf-8").split("\n")[:-1]


def write_lines(path: str, lines: list[str]) -> None:
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")


def run_checks(*checks: Callable[[], None]) -> None:
    """Runs them in a scratch folder, in which `text` is Multi30k and `thai` the TED talks."""
    parts = sys.argv[3:] or [""]
    chosen = [check for check in checks if any(part in check.__name__ for part in parts)]
    if not chosen:
        sys.exit(f"no check has {' or '.join(parts)} in its name")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("text").symlink_to(DATA / "multi30k")
        Path("thai").symlink_to(DATA / "iwslt-th-en")
        for check in chosen:
            started = time.monotonic()
            check()
            print(f"ok: {check.__name__} ({time.monotonic() - started:.0f} s)", flush=True)
