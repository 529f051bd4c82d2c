"""Checks ferroseq on a GPU, and times it beside PyTorch where that is installed.

    python benches/gpu.py target/release/ferroseq

A run that fails or passes its share of the time is reported, and the rest go on. Memory is the most
that the card had in use, beyond what it had before, so it counts each program's context and caches
alike. Run nothing else on the card meanwhile.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from gpu_jobs import Run, Search, Training, on_gpu, training_command
from measuring import Measurement, measure
from shapes import SHAPES, Shape

TOLERANCES = {"--device-id=0": 0.002, "--fp16": 0.02, "--bf16": 0.05}
LONGEST_RUN = 120
FAULTS = (TimeoutError, RuntimeError, subprocess.CalledProcessError, ArithmeticError, ValueError)
SEARCH = "search_base"


def toy(shape: Shape) -> Shape:
    return Shape(1, 64, 64, 2, 2, 12 if shape.vocabulary else 20, min(shape.vocabulary, 64))


@cache
def driver() -> ctypes.CDLL | None:
    """With a context on the first GPU."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    context = ctypes.c_void_p()
    if library.cuInit(0) or library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
        return None
    return None if library.cuCtxSetCurrent(context) else library


def card_memory() -> float:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    library = driver()
    if not library or library.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
        return float("nan")
    return (total.value - free.value) / 2**20


def last_line(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if not line.startswith("help:")]
    return lines[-1].replace("|", "\\|")


class Benchmark:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.deadline = time.monotonic() + options.seconds
        self.has_failed = False
        report = subprocess.run([options.ferroseq, "doctor"], capture_output=True, text=True)
        self.has_bf16 = "bf16 needs" not in report.stdout

    def run(self, command: list[str], meanwhile: Callable[[], None] = lambda: None) -> Measurement:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError("no time is left")
        return measure(command, meanwhile, min(left, LONGEST_RUN))

    def losses(self) -> None:
        """Ten updates with dropout, beside the CPU's."""
        for name in ["transformer_base", "musicbert_small"]:
            shape = toy(SHAPES[name])
            if not self.options.toy:
                shape = replace(shape, layers=2, width=128, sentences=4, length=150)
            flags = ["--max-update=10", "--log-interval=1", "--fp16-init-scale=8"]
            command = [*training_command(self.options.ferroseq, shape, self.scratch, 10), *flags]
            wanted = self.run([*command, "--cpu"]).series("loss")
            for flag, tolerance in TOLERANCES.items():
                kind = "f32" if "device" in flag else flag[2:]
                print(f"a small {name.split('_')[0]} in {kind}: ", end="")
                if flag == "--bf16" and not self.has_bf16:
                    print("skipped, since this card has none")
                    continue
                try:
                    found = on_gpu(self.run([*command, flag])).series("loss")
                    errors = [abs(a - b) for a, b in zip(found, wanted, strict=True)]
                    if not all(error <= tolerance for error in errors):
                        raise RuntimeError(f"the losses are {found}, and the CPU's {wanted}")
                    print(f"losses within {max(errors):.3f} of the CPU's", flush=True)
                except FAULTS as error:
                    print(f"FAILED: {last_line(error)}", flush=True)
                    self.has_failed = True

    def peers(self) -> dict[str, list[str]]:
        """The twins' flags for each way of running PyTorch."""
        asking = "import torch; print(torch.__version__, torch.cuda.is_available())"
        try:
            version, has_gpu = self.run([sys.executable, "-c", asking]).output.split()[-2:]
        except FAULTS as error:
            print(f"PyTorch is skipped: {last_line(error)}\n")
            return {}
        if not self.options.toy and not (has_gpu == "True" and self.has_bf16):
            print(f"PyTorch {version} is skipped, since it has no GPU with bf16 here\n")
            return {}
        device = "cuda" if has_gpu == "True" else "cpu"
        # Generating code would take most of a toy run's time.
        backend = "aot_eager" if self.options.toy else "inductor"
        print(f"PyTorch {version} on {device}, compiled with {backend}\n")
        eager = [f"--device={device}"]
        return {"eager": eager, "compiled": [*eager, f"--compile={backend}"]}

    def job(self, name: str) -> Training | Search:
        shape = (
            replace(SHAPES["transformer_base"], sentences=128) if name == SEARCH else SHAPES[name]
        )
        if self.options.toy:
            return Search(toy(shape), 8) if name == SEARCH else Training(toy(shape), 4)
        return Search(shape, 100) if name == SEARCH else Training(shape, 200)

    def time_one(self, job: Callable[[Run], float]) -> tuple[float, float]:
        """Its speed, and the MiB of its last command."""
        used: list[float] = []

        def run(command: list[str]) -> Measurement:
            used[:] = [card_memory()]
            return self.run(command, lambda: used.append(card_memory()))

        return job(run), max(used) - used[0]

    def speed(self) -> None:
        """ferroseq runs first and the compiler last, so that what is cut short matters least."""
        peers = self.peers()
        precision = "--bf16" if self.has_bf16 else "--fp16"
        print("| Job | Program | A second | Peak MiB | ferroseq's speed | Its memory |")
        print("|---|---|---|---|---|---|")
        own: dict[str, tuple[float, float]] = {}
        for program in ["ferroseq", *peers]:
            for name in self.options.models:
                job = self.job(name)
                try:
                    if program == "ferroseq":
                        where = {"ferroseq": self.options.ferroseq, "scratch": self.scratch}
                        own[name] = self.time_one(partial(job.own, **where, precision=precision))
                        found = own[name]
                    else:
                        found = self.time_one(partial(job.peer, flags=peers[program]))
                except FAULTS as error:
                    print(f"| {name} | {program} | no result: {last_line(error)} |", flush=True)
                    self.has_failed |= program == "ferroseq" or not isinstance(error, TimeoutError)
                    continue
                ours = own.get(name, (0.0, 0.0))
                ratios = [
                    f"{a / b:.2f}" if a and b else "" for a, b in zip(ours, found, strict=True)
                ]
                cells = [name, program, f"{found[0]:,.0f} {job.unit}", f"{found[1]:,.0f}", *ratios]
                print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ferroseq", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to try the script itself")
    parser.add_argument("--models", nargs="+", choices=[*SHAPES, SEARCH], default=[*SHAPES, SEARCH])
    parser.add_argument(
        "--parts", nargs="+", choices=["losses", "speed"], default=["losses", "speed"]
    )
    parser.add_argument("--seconds", type=float, default=900, help="the time for all of it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options, Path(scratch))
        for part in options.parts:
            try:
                getattr(benchmark, part)()
            except FAULTS as error:
                print(f"FAILED: {part}: {last_line(error)}")
                benchmark.has_failed = True
    if benchmark.has_failed:
        sys.exit("some of it failed; see above")


if __name__ == "__main__":
    main()
