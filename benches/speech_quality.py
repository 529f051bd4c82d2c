"""Shows that HuBERT and AV-HuBERT learn.

    python benches/speech_quality.py FERROSEQ SPEECH_FOLDER [--jobs NAME...] [--flags "FLAGS"]

The folder has fsdd.zip, the Free Spoken Digit Dataset as FLAC files, and grid/, some clips of GRID
with their manifests. It needs NumPy, PyTorch and soundfile.
"""

import argparse
import os
import random
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from measuring import Measurement, measure
from torch import Tensor

CONFIGS = Path(__file__).resolve().parent.parent / "configs"
# Takes 0 to 4 are the data set's own test set.
TAKES = {"train": range(10, 40), "valid": range(5, 10), "test": range(5)}
DIGITS_IN_A_CLIP = 6
LAYERS = range(5)


def ferroseq(line: str) -> Measurement:
    return measure([OPTIONS.ferroseq, *line.split()])


def write_digits() -> None:
    """`single` has each digit for the probe, and `joined` has some of one speaker in each clip."""
    with zipfile.ZipFile(OPTIONS.speech / "fsdd.zip") as archive:
        archive.extractall()
    for path in sorted(Path("fsdd").glob("*.flac")):
        _, speaker, take = path.stem.split("_")
        split = next(split for split, takes in TAKES.items() if int(take) in takes)
        os.renames(path, f"digits/{split}/{speaker}/{path.name}")
    draws = random.Random(1)
    for split in TAKES:
        ferroseq(f"speech manifest digits/{split} --split {split} --out single")
    for split in ["train", "valid"]:
        os.makedirs(f"clips/{split}")
        for folder in sorted(Path("digits", split).iterdir()):
            sounds = [soundfile.read(path)[0] for path in sorted(folder.iterdir())]
            draws.shuffle(sounds)
            for first in range(0, len(sounds), DIGITS_IN_A_CLIP):
                clip = np.concatenate(sounds[first : first + DIGITS_IN_A_CLIP])
                soundfile.write(f"clips/{split}/{folder.name}{first}.flac", clip, 8000)
        ferroseq(f"speech manifest clips/{split} --split {split} --out joined")


def examples(split: str) -> tuple[Tensor, Tensor]:
    """The mean of each digit's frames, and the digit."""
    frames = torch.from_numpy(np.load(f"features/{split}_0_1.npy"))
    lengths = [int(line) for line in Path(f"features/{split}_0_1.len").read_text().split()]
    lines = Path(f"single/{split}.tsv").read_text().splitlines()[1:]
    means = torch.stack([own.mean(0) for own in frames.split(lengths)])
    return means, torch.tensor([int(line.split("/")[1][0]) for line in lines])


def probe(source: str) -> dict[str, int]:
    """The errors in each split of a logistic regression on the features that the flags choose."""
    ferroseq(f"speech features single --cpu {source} --out features")
    splits = {split: examples(split) for split in TAKES}
    inputs, digits = splits["train"]
    mean, deviation = inputs.mean(0), inputs.std(0) + 1e-6
    weights = torch.zeros(inputs.shape[1] + 1, 10, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=500, line_search_fn="strong_wolfe")

    def logits(inputs: Tensor) -> Tensor:
        return (inputs - mean) / deviation @ weights[1:] + weights[0]

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = torch.nn.functional.cross_entropy(logits(inputs), digits, reduction="sum")
        total = total + 0.5 * weights[1:].square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    return {name: int((logits(x).argmax(1) != y).sum()) for name, (x, y) in splits.items()}


def digits() -> None:
    """Each model's layer is chosen on valid."""
    write_digits()
    ferroseq("speech kmeans joined --clusters 100 --out clusters.safetensors")
    ferroseq("speech labels joined --kmeans clusters.safetensors")
    line = f"train joined --cpu --config {CONFIGS}/hubert_digits.yaml {OPTIONS.flags}"
    print("| Features | Layer | Errors in 300 of valid | In 300 of test |\n|---|---|---|---|")
    errors = probe("")
    print(f"| MFCCs | | {errors['valid']} | {errors['test']} |")
    for name, flags in {
        "Untrained": "--lr 0 --warmup-updates 0 --max-update 1",
        "Trained": "",
    }.items():
        minutes = ferroseq(f"{line} {flags} --save-dir {name}").seconds / 60
        model = f"--path {name}/checkpoint_last.safetensors"
        layers = {layer: probe(f"{model} --layer {layer}") for layer in LAYERS}
        layer, errors = min(layers.items(), key=lambda pair: pair[1]["valid"])
        label = name if flags else f"{name} for {minutes:.1f} minutes"
        print(f"| {label} | {layer} | {errors['valid']} | {errors['test']} |", flush=True)


def grid() -> None:
    data = OPTIONS.speech / "grid"
    recipe = f"--config {CONFIGS}/av_hubert_overfit.yaml --labels mfcc {OPTIONS.flags}"
    minutes = ferroseq(f"train {data} --cpu {recipe} --save-dir grid").seconds / 60
    line = f"validate {data} --cpu --path grid/checkpoint_last.safetensors --valid-subset train"
    line += " --max-tokens 1000 --log-format json"
    # The masks are new ones, and batch norm has its running moments.
    shares = [ferroseq(f"{line} --seed {seed}").series("train_correct_m_0")[0] for seed in range(5)]
    each = ", ".join(f"{share:.1%}" for share in shares)
    print(f"After {minutes:.1f} minutes, {np.mean(shares):.1%} of masked frames are right ({each})")


JOBS = {job.__name__: job for job in [digits, grid]}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ferroseq", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("speech", type=lambda path: Path(path).resolve())
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--flags", default="", help="more flags for training")
    OPTIONS = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in OPTIONS.jobs:
            JOBS[name]()
