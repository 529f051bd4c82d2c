"""Folders of clips to time HuBERT and AV-HuBERT on. What they say does not change the time."""

import random
import wave
from pathlib import Path

CLUSTERS = 100
FILM = Path(__file__).resolve().parent.parent / "tests/fixtures/speech/clips/train0.mp4"
FILM_FRAMES = 14


def write_split(folder: Path, line: str, clips: int, samples: int) -> None:
    """Each clip is the same noise, with a `line` of the manifest and labels at 100 Hz."""
    draws = random.Random(1)
    folder.mkdir()
    with wave.open(str(folder / "noise.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, samples, "NONE", ""))
        file.writeframes(draws.randbytes(2 * samples))
    (folder / "train.tsv").write_text(f"{folder.resolve()}\n" + f"{line}\t{samples}\n" * clips)
    labels = (draws.choices(range(CLUSTERS), k=samples // 160) for _ in range(clips))
    (folder / "train.km").write_text("".join(" ".join(map(str, row)) + "\n" for row in labels))
    (folder / "dict.km.txt").write_text("".join(f"{label} 1\n" for label in range(CLUSTERS)))


def write_sounds(folder: Path, clips: int, samples: int) -> None:
    write_split(folder, "noise.wav", clips, samples)


def write_films(folder: Path, clips: int) -> None:
    write_split(folder, f"film\t{FILM}\tnoise.wav\t{FILM_FRAMES}", clips, FILM_FRAMES * 640)
