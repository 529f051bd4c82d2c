"""Runs the manual's torchrun lines with the real torchrun, each "machine" being this one.

python .ci/torchrun.py FERROSEQ [FLAG...]
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parent.parent
MODEL = "--arch transformer_tiny --encoder-embed-dim 16 --max-tokens 100 --max-update 3"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def weights(commands: list[list[str]], folder: Path) -> dict[str, bytes]:
    """Runs the commands at once, and reads what they have saved."""
    environment = os.environ | {"HOME": str(folder.parent)}
    started = [
        subprocess.Popen(
            [*command, f"--save-dir={folder}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            text=True,
        )
        for command in commands
    ]
    for process in started:
        output, _ = process.communicate(timeout=300)
        if process.returncode != 0:
            sys.exit(f"{process.args!r} failed:\n{output}")
    saved = load_file(folder / "checkpoint_last.safetensors")
    return {name: values.tobytes() for name, values in saved.items()}


def main() -> None:
    ferroseq, *flags = sys.argv[1:]
    train = [ferroseq, "train", str(ROOT / "tests/fixtures/joined"), *MODEL.split(), *flags]
    torchrun = str(Path(sys.executable).with_name("torchrun"))
    manual = (ROOT / "docs/gpu.md").read_text().replace("\\\n", "")
    lines = re.findall(r"^torchrun (.*) ferroseq train", manual, re.MULTILINE)
    if len(lines) < 2:
        sys.exit("the manual should have a torchrun line for one machine and one for several")
    with tempfile.TemporaryDirectory() as scratch:
        for index, line in enumerate(lines):
            machines = 2 if "--nnodes 2" in line else 1
            own = [*train, f"--distributed-world-size={2 * machines}"]
            wanted = weights([own], Path(scratch, f"own{index}"))
            line = line.replace("node 8", "node 2").replace("HOST:PORT", f"127.0.0.1:{free_port()}")
            # Else each would call the other by the machine's name, which need not resolve.
            launch = [torchrun, "--local-addr=127.0.0.1", *line.split(), *train]
            if weights([launch] * machines, Path(scratch, f"launched{index}")) != wanted:
                sys.exit(f"torchrun {line} does not give the run that starts its own ranks")
            print(f"ok: torchrun {line}")


if __name__ == "__main__":
    main()
