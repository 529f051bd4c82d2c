"""The jobs that gpu.py times: training each model, and beam search."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from measuring import Measurement, twin, twin_command
from shapes import Shape

BEAM = 4
# Runs a command within the time that is left.
Run = Callable[[list[str]], Measurement]


def training_command(ferroseq: str, shape: Shape, scratch: Path, batches: int) -> list[str]:
    data = Path(tempfile.mkdtemp(dir=scratch))
    shape.write_data(ferroseq, data, batches)
    return [ferroseq, "train", str(data), *shape.flags()]


@dataclass(frozen=True)
class Training:
    """Its speed is in tokens a second, after the first quarter of the updates."""

    shape: Shape
    updates: int
    unit = "tokens"

    def own(self, run: Run, ferroseq: str, scratch: Path, precision: str) -> float:
        command = training_command(ferroseq, self.shape, scratch, self.updates)
        limits = [f"--max-update={self.updates}", f"--log-interval={self.updates // 4}"]
        return on_gpu(run([*command, *limits, precision])).tokens_per_second()

    def peer(self, run: Run, flags: list[str]) -> float:
        return run([*twin(self.shape, self.updates, self.updates // 4), *flags]).tokens_per_second()


@dataclass(frozen=True)
class Search:
    """Its speed is in sentences a second. Each translation has the shape's `length`."""

    shape: Shape
    batches: int
    unit = "sentences"

    def own(self, run: Run, ferroseq: str, scratch: Path, precision: str) -> float:
        command = training_command(ferroseq, self.shape, scratch, self.batches)
        command.remove("--no-save")
        data = command[2]
        saving = [f"--save-dir={data}", "--no-save-optimizer-state", "--no-epoch-checkpoints"]
        run([*command, *saving, "--max-update=1", "--max-tokens=256", precision])
        words = self.shape.length - 1
        flags = f"--beam={BEAM} --min-len={words} --max-len-a=0 --max-len-b={words} --quiet"
        flags += f" --batch-size={self.shape.sentences} --max-tokens=1000000 {precision}"
        generate = [ferroseq, "generate", data, f"--path={data}/checkpoint_last.safetensors"]

        def seconds(split: str) -> float:
            output = on_gpu(run([*generate, *flags.split(), f"--gen-subset={split}"])).output
            return float(re.findall(r"translated \d+ sentences in ([\d.]+) s", output)[0])

        # The one batch of `valid` takes as long to warm up as the many of `test`.
        warm_up = seconds("valid")
        return self.shape.sentences * (self.batches - 1) / (seconds("test") - warm_up)

    def peer(self, run: Run, flags: list[str]) -> float:
        sizes = [f"--batches={self.batches}", f"--beam={BEAM}"]
        found = run([*twin_command("twin_search.py", self.shape, *sizes), *flags])
        return found.series("sentences_per_second")[0]


def on_gpu(run: Measurement) -> Measurement:
    if "on the GPU" not in run.output:
        raise RuntimeError(f"{run.output}\nit did not run on a GPU")
    return run
