"""Fine-tunes random models of the shapes of OPUS-MT and of NLLB-600M on Multi30k.

python benches/fine_tuning.py FERROSEQ MULTI30K [--rounds N] [--sentences N...] [--jobs NAME...]

Run it with a Python that has transformers and accelerate, and run nothing else meanwhile.
"""

import argparse
import gzip
import os
import sys
import tempfile
from pathlib import Path

from measuring import measure
from taking_turns import in_turns

BENCHES = Path(__file__).resolve().parent
UPDATES = 12
INTERVAL = 2


def ours(line: str) -> list[str]:
    return [OPTIONS.ferroseq, *line.split()]


def script(line: str) -> list[str]:
    name, *arguments = line.split()
    return [sys.executable, "-B", str(BENCHES / name), *arguments]


def write_text(codes: list[str], pairs: int) -> None:
    for code, language in zip(codes, ["en", "de"], strict=True):
        text = gzip.decompress((OPTIONS.text / f"train.raw.{language}.gz").read_bytes())
        Path(f"all.{code}").write_bytes(text)
        for split, count in [("train", pairs), ("valid", 100)]:
            Path(f"{split}.{code}").write_bytes(b"".join(text.splitlines(keepends=True)[:count]))


def prepare(model: str, source: str, target: str, pairs: int) -> str:
    """Returns the command that fine-tunes `model` on so many `pairs`."""
    write_text([source, target], pairs)
    if not Path(model).exists():
        measure(script(f"random_models.py {model} {model} all.{source} all.{target}"))
    splits = f"-s {source} -t {target} --trainpref train --validpref valid"
    measure(ours(f"preprocess {splits} --vocab-from {model} --destdir {model}-{pairs}"))
    return f"train {model}-{pairs} --cpu --finetune-from-model {model}"


def opus() -> None:
    """Both have the same batches, Adam and label smoothing. A row is the median round."""
    print("| Sentences in a batch | Seq2SeqTrainer | ferroseq | Speed | Memory |")
    print("|---|---|---|---|---|")
    for sentences in OPTIONS.sentences:
        peer = script(f"seq2seq_trainer.py opus train.en train.de {sentences} {INTERVAL}")
        own = ours(
            f"{prepare('opus', 'en', 'de', sentences * UPDATES)} --batch-size {sentences}"
            f" --max-epoch 1 --log-interval {INTERVAL} --log-format json --disable-validation"
            " --no-save"
        )
        rounds = []
        for _ in range(OPTIONS.rounds):
            runs = in_turns([peer, own], [3.0, 1.0])
            rounds.append([(run.tokens_per_second(INTERVAL), run.megabytes or 0.0) for run in runs])
        theirs, mine = sorted(rounds, key=lambda runs: runs[1][0] / runs[0][0])[len(rounds) // 2]
        cells = [f"{speed:,.0f} tokens/s, {memory:,.0f} MiB" for speed, memory in [theirs, mine]]
        ratios = f"{mine[0] / theirs[0]:.2f} | {mine[1] / theirs[1]:.2f}"
        print(f"| {sentences} | {cells[0]} | {cells[1]} | {ratios} |", flush=True)


def lora() -> None:
    """With the default batch, a validation and a save, and then a resumed run."""
    line = f"{prepare('nllb', 'eng_Latn', 'deu_Latn', 29_000)} --lora-rank 16 --max-update"
    peak = max(measure(ours(f"{line} {updates}")).megabytes for updates in [3, 4])
    print(f"LoRA on NLLB-600M's shape: at most {peak:,.0f} MiB", flush=True)


JOBS = {"opus": opus, "lora": lora}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ferroseq", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("text", type=lambda path: Path(path).resolve())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sentences", type=int, nargs="+", default=[64], help="in a batch")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    OPTIONS = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in OPTIONS.jobs:
            JOBS[name]()
