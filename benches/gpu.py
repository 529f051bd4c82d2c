"""Checks ferroseq on a GPU, and times it beside PyTorch. It needs a CUDA build and PyTorch.

    python benches/gpu.py target/release/ferroseq

It takes under 8 minutes: a run that passes its share of that is stopped, and reported. Memory is
the most that the card had in use, beyond what it had before, so it counts each program's context
and caches alike. Run nothing else on the card meanwhile.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from measuring import measure, twin
from shapes import SHAPES, Shape

BUDGET = 450
TOLERANCES = {"--device-id=0": 0.002, "--fp16": 0.02, "--bf16": 0.05}


def toy(shape: Shape) -> Shape:
    return Shape(1, 64, 64, 2, 2, 12 if shape.vocabulary else 20, min(shape.vocabulary, 64))


def train(ferroseq: str, shape: Shape, folder: Path, updates: int, interval: int) -> list[str]:
    data = Path(tempfile.mkdtemp(dir=folder))
    shape.write_data(ferroseq, data, updates)
    limits = [f"--max-update={updates}", f"--log-interval={interval}"]
    return [ferroseq, "train", str(data), *shape.flags(), *limits]


def check(ferroseq: str, folder: Path, is_toy: bool) -> bool:
    """Whether ten updates with dropout give the CPU's losses."""
    agrees = True
    for name in ["transformer_base", "musicbert_small"]:
        shape = toy(SHAPES[name])
        if not is_toy:
            shape = replace(shape, layers=2, width=128, sentences=4, length=150)
        command = train(ferroseq, shape, folder, 10, 1) + ["--fp16-init-scale=8"]
        wanted = measure([*command, "--cpu"]).series("loss")
        for flag, tolerance in TOLERANCES.items():
            run = measure([*command, flag])
            error = max(abs(a - b) for a, b in zip(run.series("loss"), wanted, strict=True))
            if "on the GPU" not in run.output or error > tolerance:
                print(f"{name} with {flag} is not the CPU's; losses differ by {error}:")
                print(run.output)
                agrees = False
                continue
            kind = run.output.split("on the GPU in ")[1].split(";")[0]
            print(f"a small {name.split('_')[0]} in {kind}: losses within {error:.3f} of the CPU's")
    return agrees


def card_memory() -> float:
    if not torch.cuda.is_available():
        return float("nan")
    free, total = torch.cuda.mem_get_info()
    return float(total - free) / 2**20


def time_one(command: list[str], limit: float) -> tuple[float, float]:
    """Tokens a second, and MiB."""
    used = [card_memory()]
    run = measure(command, lambda: used.append(card_memory()), limit)
    return run.tokens_per_second(), max(used) - used[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ferroseq", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to try the script itself")
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    options, deadline = parser.parse_args(), time.monotonic() + BUDGET
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not options.toy:
        sys.exit("this PyTorch has no GPU; install its CUDA build")
    updates, interval = (4, 2) if options.toy else (200, 50)

    with tempfile.TemporaryDirectory() as scratch:
        agrees = check(options.ferroseq, Path(scratch), options.toy)
        rows = 32 if options.toy else 32_768
        print(measure([options.ferroseq, "doctor", f"--time-kernels={rows}"]).output)
        print(f"PyTorch {torch.__version__} on {device}\n")
        print("| Model | Program | Tokens a second | Peak MiB | ferroseq's speed | Its memory |")
        print("|---|---|---|---|---|---|")
        for index, name in enumerate(options.models):
            shape = toy(SHAPES[name]) if options.toy else SHAPES[name]
            share = time.monotonic() + (deadline - time.monotonic()) / (len(options.models) - index)
            peer = [*twin(shape, updates, interval), f"--device={device}"]
            own = [*train(options.ferroseq, shape, Path(scratch), updates, interval), "--bf16"]
            ours = (float("nan"), float("nan"))
            programs = {"ferroseq": own, "eager": peer, "compiled": [*peer, "--compile"]}
            for program, command in programs.items():
                try:
                    found = time_one(command, share - time.monotonic())
                except (TimeoutError, RuntimeError) as error:
                    print(f"| {name} | {program} | no result: {str(error).splitlines()[-1]} |")
                    continue
                ours = found if program == "ferroseq" else ours
                cells = f"{found[0]:,.0f} | {found[1]:,.0f}"
                ratios = f"{ours[0] / found[0]:.2f} | {ours[1] / found[1]:.2f}"
                print(f"| {name} | {program} | {cells} | {ratios} |", flush=True)
    if not agrees:
        sys.exit("the GPU's losses are not the CPU's; see above")


if __name__ == "__main__":
    main()
