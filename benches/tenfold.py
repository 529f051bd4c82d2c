"""Times the jobs that could grow faster than their input, on some input and on ten times as much.

    python benches/tenfold.py FERROSEQ THAI_TEXT

The Thai text should have some thousands of lines. Each time is the least of three.
"""

import random
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

FERROSEQ = str(Path(sys.argv[1]).resolve())
THAI = Path(sys.argv[2]).read_text(encoding="utf-8").splitlines()
MODEL = "--arch musicbert_tiny --encoder-layers 1 --encoder-embed-dim 16 --tokens-per-sample 528"
CHECKPOINT = "checkpoints/checkpoint_last.safetensors"


def thai(scale: int) -> bytes:
    return "\n".join(THAI[: len(THAI) * scale // 10]).encode()


def long_word(scale: int) -> bytes:
    return "".join(random.Random(1).choices("etaoinshrdlu", k=100_000 * scale)).encode()


def long_thai_word(scale: int) -> bytes:
    letters = [letter for letter in "".join(THAI) if "ก" <= letter <= "์"]
    return "".join(letters[: len(letters) * scale // 10]).encode()


def song(scale: int) -> bytes:
    """Quavers, 8 to a bar."""
    keys = random.Random(1).choices(range(40, 90), k=20_000 * scale)
    track = b"".join(bytes([0, 0x90, key, 80, 48, 0x80, key, 0]) for key in keys) + b"\0\xff/\0"
    return b"MThd" + struct.pack(">IHHH4sI", 6, 0, 1, 96, b"MTrk", len(track)) + track


ENCODE = "tokenizer encode"
FILL = f"fill --cpu --path {CHECKPOINT} input --out filled.mid --bars"
JOBS: list[tuple[str, Callable[[int], bytes], str]] = [
    ("Learn a unigram model of Thai", thai, "tokenizer train input --vocab-size 1000 --out out"),
    ("The same, of one word", long_word, "tokenizer train input --vocab-size 1000 --out out"),
    (
        "Learn BPE of one word",
        long_word,
        "tokenizer train input --bpe subword_nmt --vocab-size 300 --out out",
    ),
    ("Split one word: unigram", long_word, f"{ENCODE} --sentencepiece-model unigram"),
    ("Split one word: BPE", long_word, f"{ENCODE} --bpe-codes codes"),
    ("Split one word: Moses", long_word, f"{ENCODE} --tokenizer moses"),
    ("Split one word: newmm", long_thai_word, f"{ENCODE} --tokenizer newmm --word-list words"),
    ("`fill` one bar of a song", song, f"{FILL} 3"),
    ("`fill` all of it", song, f"{FILL} 0-99999"),
    ("`embed` it", song, f"embed --cpu --path {CHECKPOINT} input --out vectors"),
]


def seconds(line: str, folder: Path) -> float:
    started = time.perf_counter()
    with (folder / "input").open() as text:
        command = [FERROSEQ, *line.split()]
        done = subprocess.run(command, cwd=folder, stdin=text, capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr.decode())
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "song.mid").write_bytes(song(1))
        (folder / "input").write_bytes(long_word(1))
        words = {word for line in THAI for word in line.split() if len(word) < 9}
        (folder / "words").write_text("\n".join(sorted(words)), encoding="utf-8")
        seconds(f"train song.mid --cpu {MODEL} --max-update 1 --disable-validation", folder)
        seconds("tokenizer train input --vocab-size 1000 --out unigram", folder)
        seconds("tokenizer train input --bpe subword_nmt --vocab-size 300 --out codes", folder)
        print("| Job | Input | Ten times as much | Ratio |\n|---|---|---|---|")
        for job, make, line in JOBS:
            times = []
            for scale in [1, 10]:
                (folder / "input").write_bytes(make(scale))
                times.append(min(seconds(line, folder) for _ in range(3)))
            small, large = times
            print(f"| {job} | {small:.3f} s | {large:.3f} s | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
