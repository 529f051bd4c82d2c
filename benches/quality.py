"""Runs Multi30k's recipes to their ends, one after the other, and plots BLEU against time.

    python benches/quality.py FERROSEQ MULTI30K_FOLDER OUT_FOLDER [--recipes NAME...]

It needs matplotlib, and nothing else may run meanwhile. A recipe whose figures are in OUT_FOLDER
is not run again. The curves are of the validation set; only the final model is scored on test.
"""

import argparse
import json
import os
import re
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from matplotlib.figure import Figure
from measuring import measure

CONFIGS = Path(__file__).resolve().parent.parent / "configs"
RECIPES = ["multi30k_published", "multi30k_fast", "multi30k_best"]
LAST = Path("checkpoints/checkpoint_last.safetensors")
POINTS = 16


@dataclass
class Result:
    seconds: float
    epochs: int
    valid: float
    test: float
    test_in_int8: float
    # The seconds and the BLEU of checkpoints on the way.
    curve: list[tuple[float, float]]


def ferroseq(line: str) -> list[str]:
    return [OPTIONS.ferroseq, *line.split()]


def bleu(model: Path, split: str, flags: str = "") -> float:
    line = f"generate data --cpu --path {model} --gen-subset {split} --remove-bpe --quiet {flags}"
    return float(re.findall(r"BLEU4 = ([\d.]+)", measure(ferroseq(line)).output)[0])


def run(recipe: str) -> Result:
    started = time.perf_counter()
    saves: list[tuple[float, Path]] = []

    def keep_each_save() -> None:
        if LAST.exists() and not (saves and LAST.samefile(saves[-1][1])):
            saves.append((time.perf_counter() - started, Path(f"{len(saves)}.safetensors")))
            os.link(LAST, saves[-1][1])
        # Looking more often would take time from the run.
        time.sleep(0.1)

    config = ["--config", str(CONFIGS / f"{recipe}.yaml")]
    training = measure(ferroseq("train data --cpu --log-format json") + config, keep_each_save)
    model = LAST
    if recipe == "multi30k_published":
        model = Path("average.safetensors")
        measure(
            ferroseq(f"average --inputs checkpoints --num-epoch-checkpoints 10 --output {model}")
        )
    some = saves[:: max(1, len(saves) // POINTS)]
    return Result(
        seconds=training.seconds,
        epochs=round(training.series("epoch")[-1]),
        valid=bleu(model, "valid"),
        test=bleu(model, "test"),
        test_in_int8=bleu(model, "test", "--compute-type int8"),
        curve=[(seconds, bleu(path, "valid")) for seconds, path in some],
    )


def plot(results: dict[str, Result], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for recipe, result in results.items():
        points = [*result.curve, (result.seconds, result.valid)]
        minutes = [seconds / 60 for seconds, _ in points]
        axes.plot(minutes, [score for _, score in points], "-o", markevery=[-1], label=recipe)
    axes.set(xlabel="Minutes of training", ylabel="BLEU on valid")
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=30)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ferroseq", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("text", type=lambda path: Path(path).resolve())
    parser.add_argument("out", type=lambda path: Path(path).resolve())
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    OPTIONS = parser.parse_args()
    OPTIONS.out.mkdir(parents=True, exist_ok=True)
    results = {}
    print("| Recipe | Epochs | Minutes | Valid | Test | Test in int8 |\n|---|---|---|---|---|---|")
    for name in OPTIONS.recipes:
        stored = OPTIONS.out / f"{name}.json"
        if not stored.exists():
            with tempfile.TemporaryDirectory() as scratch:
                os.chdir(scratch)
                Path("text").symlink_to(OPTIONS.text)
                splits = "--trainpref text/train --validpref text/valid --testpref text/test"
                measure(
                    ferroseq(f"preprocess -s en -t de --joined-dictionary {splits} --destdir data")
                )
                stored.write_text(json.dumps(asdict(run(name))))
                os.chdir(OPTIONS.out)
        result = results[name] = Result(**json.loads(stored.read_text()))
        scores = f"{result.valid:.2f} | {result.test:.2f} | {result.test_in_int8:.2f}"
        print(f"| `{name}` | {result.epochs} | {result.seconds / 60:.1f} | {scores} |", flush=True)
    plot(results, OPTIONS.out / "multi30k_recipes.svg")
