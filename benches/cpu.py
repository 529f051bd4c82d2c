"""Times whole jobs beside their peers, on the same data and cores, in alternating slices of time.

    python benches/cpu.py FERROSEQ MULTI30K_FOLDER [--rounds N] [--jobs NAME...]

Run it with a Python that has fairseq, and run nothing else meanwhile. Each row
is the round with the median ratio; memory is the peak resident size of the largest process.
The python_* jobs run only when they are named, and need the wheel in that Python.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import pairwise, product
from pathlib import Path

from measuring import measure, twin
from random_speech import FILM_FRAMES, write_films, write_sounds
from shapes import SHAPES
from taking_turns import Timed, in_turns

BENCHES = Path(__file__).resolve().parent
TRAIN = (
    "data --cpu --arch transformer --share-all-embeddings --dropout 0.3 --optimizer adam"
    " --adam-betas (0.9,0.98) --lr 0.002 --lr-scheduler inverse_sqrt --warmup-updates 600"
    " --warmup-init-lr 1e-7 --criterion label_smoothed_cross_entropy --label-smoothing 0.1"
    " --max-tokens 4096 --disable-validation --log-format json"
)
SMALL = (
    " --encoder-layers 4 --decoder-layers 4 --encoder-embed-dim 128 --encoder-ffn-embed-dim 256"
    " --encoder-attention-heads 4 --decoder-attention-heads 4"
)
SPEECH = (
    '--cpu --labels ["km"] --label-rate 100 --optimizer adam --lr 0.0001 --max-update 4'
    " --disable-validation --no-save --log-format json --log-interval 1"
)
PREPROCESS = "-s en -t de --joined-dictionary --workers 2"


def ours(line: str) -> list[str]:
    return [OPTIONS.ferroseq, *line.split()]


def fairseq(line: str) -> list[str]:
    command, *flags = line.split()
    return [str(Path(sys.executable).with_name(f"fairseq-{command}")), *flags]


def compare(
    job: str, peer: str, commands: Callable[[int], list[list[str]]], interval: int = 0
) -> float:
    """`commands` gives the peer's and ours for each round. A job that logs every `interval`
    updates is measured in tokens/s, and any other in seconds. Returns our figure."""
    unit = "tokens/s" if interval else "s"
    rounds: list[list[Timed]] = []
    slices = [1.0, 1.0]
    for number in range(OPTIONS.rounds):
        rounds.append(in_turns(commands(number), slices))
        # From now on the two end at about the same time.
        slices[0] = rounds[-1][0].seconds / rounds[-1][1].seconds

    def figure(run: Timed) -> float:
        return run.tokens_per_second(interval) if interval else run.seconds

    middle = sorted(rounds, key=lambda runs: figure(runs[0]) / figure(runs[1]))[len(rounds) // 2]
    speed = [figure(run) for run in middle]
    memory = [run.megabytes or 0.0 for run in middle]
    ratio = speed[0] / speed[1] if unit == "s" else speed[1] / speed[0]
    digits = 2 if unit == "s" else 0
    cells = [f"{speed[side]:,.{digits}f} {unit}, {memory[side]:,.0f} MiB" for side in (0, 1)]
    ratios = f"{ratio:.2f} | {memory[1] / memory[0]:.2f}"
    print(f"| {job} | {peer} | {cells[0]} | {cells[1]} | {ratios} |", flush=True)
    return speed[1]


def each_round(commands: list[list[str]]) -> Callable[[int], list[list[str]]]:
    return lambda _: commands


def compare_with_the_limit(tokens_per_second: float, multiplications: float) -> None:
    """Forward and backward are six FLOPs for each of the forward pass's `multiplications`."""
    script = (
        "import timeit, torch; a = torch.rand(2048, 2048);"
        " print(2 * 2048**3 / min(timeit.repeat(lambda: a @ a, number=3, repeat=5)) * 3)"
    )
    limit = float(measure([sys.executable, "-c", script]).output) / 1e9
    rate = 6 * multiplications * tokens_per_second / 1e9
    cells = f"{limit:.0f} GFLOPS | {rate:.0f} GFLOPS | {rate / limit:.2f}"
    print(f"| Its matrix FLOPs | MKL on large GEMMs | {cells} | |", flush=True)


def for_a_target_token(layers: int, width: int, ffn_width: int) -> float:
    """The multiplications of a transformer on Multi30k, with attention's at the mean length."""
    source, target = (Path(f"text/train.{side}").read_text() for side in ["en", "de"])
    length = len(target.split()) / target.count("\n") + 1
    share = (len(source.split()) / source.count("\n") + 1) / length
    encoder = 6 * width**2 + 2 * width * ffn_width + 2 * share * length * width
    decoder = 6 * width**2 + 2 * width * ffn_width + (1 + 2 * share) * length * width
    symbols = Path("data/dict.de.txt").read_text().count("\n") + 4
    return layers * (share * encoder + decoder) + width * symbols


def both(line: str) -> list[list[str]]:
    return [fairseq(line), ours(line)]


def small() -> None:
    line = f"train {TRAIN} {SMALL} --no-save --log-interval 10 --max-update 40"
    speed = compare(
        "Train Multi30k, 4 + 4 layers of width 128", "fairseq", lambda _: both(line), 10
    )
    compare_with_the_limit(speed, for_a_target_token(4, 128, 256))


def base() -> None:
    line = f"train {TRAIN} --no-save --log-interval 1 --max-update 4"
    speed = compare("Train Transformer base on Multi30k", "fairseq", lambda _: both(line), 1)
    compare_with_the_limit(speed, for_a_target_token(6, 512, 2048))


def musicbert() -> None:
    shape = replace(SHAPES["musicbert_small"], sentences=2)
    os.mkdir("music")
    shape.write_data(OPTIONS.ferroseq, Path("music"), 8)
    own = ours("train music --cpu --max-update 8 --log-interval 2") + shape.flags()
    job = "Train `musicbert_small`, 2 x 1,002 octuples"
    speed = compare(job, "PyTorch", lambda _: [twin(shape, 8, 2), own], 2)
    width = shape.width
    layer = 4 * width**2 + 2 * width * shape.ffn_width + 2 * shape.length * width
    head = 0.15 * width * (2 * width + 1237)
    compare_with_the_limit(speed, shape.layers * layer / 8 + width**2 + head)


def hubert() -> None:
    """The published base model and its regularisation, but for LayerDrop, which would skip work."""
    for clips, seconds in [(2, 4), (2, 12)]:
        folder = Path(f"sounds-{seconds}").resolve()
        write_sounds(folder, 4 * clips, seconds * 16_000)
        line = (
            f"train {folder} --label-dir {folder} --max-tokens {clips * seconds * 16_000} {SPEECH}"
            " --task hubert_pretraining --arch hubert --criterion hubert --max-sample-size 250000"
            " --mask-prob 0.8 --final-dim 256 --untie-final-proj --dropout-input 0.1"
            " --feature-grad-mult 0.1 --loss-weights [10] --clip-norm 10 --num-workers 0"
            " --valid-subset train"
        )
        job = f"Train HuBERT base, {clips} clips of {seconds} s"
        compare(job, "fairseq", each_round(both(line)), 1)


def lips() -> None:
    """Ours also decodes, and has an encoder too small to count. Every frame is a token."""
    clips = 16
    write_films(Path("films"), 4 * clips)
    own = ours(
        f"train films --arch av_hubert --modalities video --max-tokens {clips * FILM_FRAMES}"
        f" {SPEECH} --encoder-layers 1 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16"
        " --encoder-attention-heads 1 --masking-type feature --pred-nomask-weight 1"
    )
    script = [sys.executable, str(BENCHES / "lips_twin.py"), str(clips), str(FILM_FRAMES), "4"]
    job = f"Train AV-HuBERT's video front end, {clips * FILM_FRAMES} frames"
    compare(job, "PyTorch", each_round([script, own]), 1)


def trained(name: str, flags: str) -> str:
    measure(ours(f"train {TRAIN} {flags} --no-epoch-checkpoints --save-dir {name}"))
    return f"{name}/checkpoint_last.safetensors"


TYPES = {"float32": "f32", "int8": "int8"}
# Learning to end a sentence would take hours, so each gets the references' mean length.
BASE_LENGTH = 14


@cache
def exported(name: str) -> None:
    """Writes the small or the base model for each side, in each type that it computes in."""
    if name == "base":
        model = trained("base", "--max-update 1 --batch-size 8")
    elif OPTIONS.small_model:
        model = "given.safetensors"
        Path(model).symlink_to(OPTIONS.small_model)
    else:
        model = trained("small", f"{SMALL} --max-epoch 10")
    measure(ours(f"export {model} --format fairseq --out {name}.pt"))
    Path("one.en").write_text(Path("text/test.en").read_text().splitlines()[1] + "\n")
    converter = str(Path(sys.executable).with_name("ct2-fairseq-converter"))
    for theirs, own in TYPES.items():
        measure(ours(f"export {model} --dtype {own} --out {name}.{own}.safetensors"))
        places = f"--model_path {name}.pt --data_dir data --output_dir {name}.{own}.ct2"
        measure([converter, *places.split(), "--quantization", theirs, "--unsafe_deserialization"])


def lengths(name: str) -> dict[str, int]:
    return {"min_len": BASE_LENGTH, "max_len_b": BASE_LENGTH} if name == "base" else {}


def search_flags(name: str) -> str:
    flags = [f"--{key.replace('_', '-')} {value}" for key, value in lengths(name).items()]
    return " ".join(["--beam 5", *flags])


def compare_translation(name: str) -> None:
    exported(name)
    for theirs, own in TYPES.items():
        for what, text in [("the test set", "text/test.en"), ("one sentence", "one.en")]:
            flags = f"--input {text} --compute-type {theirs} {search_flags(name)}"
            peer = [sys.executable, str(BENCHES / "ct2.py"), *f"{name}.{own}.ct2 {flags}".split()]
            commands = [peer, ours(f"translate {name}.{own}.safetensors --cpu {flags}")]
            job = f"Translate {what}, {name} model, {own}"
            compare(job, "CTranslate2", each_round(commands))


def translate_small() -> None:
    compare_translation("small")


def translate_base() -> None:
    compare_translation("base")


def python_lines() -> None:
    """Loading and translating, and the whole script with the interpreter's start."""
    for name, own in product(["small", "base"], TYPES.values()):
        exported(name)
        model = f"{name}.{own}.safetensors"
        call = f"translate(open('text/test.en'), beam=5, **{lengths(name)})"
        script = (
            "import ferroseq, time; started = time.perf_counter();"
            f" ferroseq.load('{model}', cpu=True).{call}; print(time.perf_counter() - started)"
        )
        command = ours(f"translate {model} --cpu --input text/test.en {search_flags(name)}")
        rounds = []
        for _ in range(OPTIONS.rounds * (7 if name == "small" else 1)):
            plain, _ = timed(command)
            whole, printed = timed([sys.executable, "-c", script])
            rounds.append((plain, float(printed), whole))
        for index, what in [(1, "The calls"), (2, "The whole script")]:
            ratios = sorted((times[0] / times[index], times[0], times[index]) for times in rounds)
            ratio, theirs, seconds = ratios[len(ratios) // 2]
            cells = f"{theirs:.2f} s | {seconds:.2f} s | {ratio:.2f}"
            print(f"| {what}: the test set, {name}, {own} | The command | {cells} | |", flush=True)


def timed(command: list[str]) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, check=True, text=True)
    return time.perf_counter() - started, done.stdout


def python_sentence() -> None:
    for name, (theirs, own) in product(["small", "base"], TYPES.items()):
        exported(name)
        line = f"{name}.{own}.safetensors {name}.{own}.ct2 one.en {theirs} {search_flags(name)}"
        output = measure([sys.executable, str(BENCHES / "one_sentence.py"), *line.split()]).output
        peer, ferroseq = map(float, output.splitlines()[-1].split())
        job = f"One sentence on a loaded model, {name}, {own}"
        cells = f"{peer:.1f} ms | {ferroseq:.1f} ms | {peer / ferroseq:.2f}"
        print(f"| {job} | CTranslate2 | {cells} | |", flush=True)


def python_train() -> None:
    flags = f"{TRAIN} {SMALL} --no-save --log-interval 10 --max-update 40".split()[1:]
    keywords = {
        flag[2:].replace("-", "_"): value.startswith("--") or value
        for flag, value in pairwise(flags)
        if flag.startswith("--")
    }
    script = f"import ferroseq; ferroseq.train('data', **{keywords})"
    commands = [ours(f"train data {' '.join(flags)}"), [sys.executable, "-c", script]]
    compare("Train the small model from Python", "The command", each_round(commands), 10)


def preprocess() -> None:
    for language in ["en", "de"]:
        Path(f"long.{language}").write_bytes(Path(f"text/train.{language}").read_bytes() * 20)

    def commands(number: int) -> list[list[str]]:
        line = f"preprocess {PREPROCESS} --trainpref long --destdir {number}"
        return [fairseq(line + "theirs"), ours(line + "ours")]

    compare("`preprocess` Multi30k, repeated 20 times", "fairseq", commands)


def start() -> None:
    line = f"train {TRAIN} {SMALL} --no-save --max-update 1 --batch-size 8"
    compare("Start, one update of 8 pairs, and exit", "fairseq", lambda _: both(line))


def threads() -> None:
    own = ours(f"train {TRAIN} {SMALL} --no-save --log-interval 5 --max-update 20")
    commands = [["env", "RAYON_NUM_THREADS=1", *own], own]
    compare("Train the small model on all cores", "One thread", lambda _: commands, 5)


TRAINING = [small, base, musicbert, hubert, lips]
ALL = [*TRAINING, translate_small, translate_base, preprocess, start, threads]
OF_PYTHON = [python_lines, python_sentence, python_train]
JOBS = {job.__name__: job for job in ALL + OF_PYTHON}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ferroseq", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("text", type=lambda path: Path(path).resolve())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=[job.__name__ for job in ALL])
    parser.add_argument(
        "--small-model",
        type=lambda path: Path(path).resolve(),
        help="a trained one to translate with, which saves ten epochs",
    )
    OPTIONS = parser.parse_args()
    print("| Job | Peer | The peer | ferroseq | Speed | Memory |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("text").symlink_to(OPTIONS.text)
        splits = "--trainpref text/train --validpref text/valid --testpref text/test"
        measure(ours(f"preprocess {PREPROCESS} {splits} --destdir data"))
        for name in OPTIONS.jobs:
            JOBS[name]()
