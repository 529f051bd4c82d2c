"""The models that the benchmarks train, as ferroseq's flags and as random data of their size."""

import math
import random
import subprocess
from dataclasses import dataclass
from itertools import chain, cycle, islice
from pathlib import Path

FIELD_SIZES = [256, 128, 129, 256, 128, 32, 254, 49]
# More of MusicBERT's batches than these repeat them, which is quicker to write.
DISTINCT_BATCHES = 20


def zipf(draw: random.Random, words: list[str], count: int) -> list[str]:
    """The nth word comes 1/n times as often as the first, as in real text."""
    return draw.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=count)


def batches_of(lengths: list[tuple[int, int]], tokens: int) -> list[list[tuple[int, int]]]:
    """As fairseq cuts them: sorted by length, and with at most so many tokens once padded."""
    batches: list[list[tuple[int, int]]] = [[]]
    longest = 0
    for pair in sorted(lengths):
        if max(longest, *pair) * (len(batches[-1]) + 1) > tokens:
            batches.append([])
            longest = 0
        batches[-1].append(pair)
        longest = max(longest, *pair)
    return batches


@dataclass(frozen=True)
class Shape:
    """A batch has `sentences` lines of `length` octuples. With a vocabulary it has that many tokens
    a side, in sentences of about that length."""

    layers: int
    width: int
    ffn_width: int
    heads: int
    sentences: int
    length: int
    vocabulary: int = 0

    def flags(self) -> list[str]:
        sizes = {"layers": self.layers, "embed-dim": self.width}
        sizes |= {"ffn-embed-dim": self.ffn_width, "attention-heads": self.heads}
        sides = ["encoder", "decoder"] if self.vocabulary else ["encoder"]
        flags = [f"--{side}-{name}={size}" for side in sides for name, size in sizes.items()]
        task = f"--arch musicbert_small --sample-break-mode eos --batch-size {self.sentences}"
        if self.vocabulary:
            task = "--share-all-embeddings --criterion label_smoothed_cross_entropy"
            task += f" --label-smoothing 0.1 --max-tokens {self.sentences * self.length}"
        rest = "--required-batch-size-multiple 1 --lr 1e-4 --disable-validation --log-format json"
        return [*flags, *f"{task} {rest} --no-save".split()]

    def pair_lengths(self, batches: int) -> list[tuple[int, int]]:
        """Sources and targets with their `</s>`, log-normal as real sentences roughly are. With a
        mean of 32, half are from 19 to 40 tokens long and 6% above 64."""
        draw = random.Random(2)
        spread, longest = 0.55, self.length * min(self.sentences, 8)

        def clipped(length: float) -> int:
            return min(max(round(length), 2), longest)

        mean_of_logarithm = math.log(self.length) - spread**2 / 2
        count = self.sentences * batches
        sources = [draw.lognormvariate(mean_of_logarithm, spread) for _ in range(count)]
        return [(clipped(size), clipped(size * draw.lognormvariate(0, 0.15))) for size in sources]

    def write_data(self, ferroseq: str, folder: Path, batches: int) -> None:
        """For translation, `test` is a copy of `train`, and `valid` its first `sentences`."""
        draw = random.Random(1)
        if self.vocabulary:
            words = [f"w{number}" for number in range(self.vocabulary - 4)]
            sides = zip(*self.pair_lengths(batches), strict=True)
            for language, lengths in zip("ab", sides, strict=True):
                text = iter(zipf(draw, words, sum(lengths)))
                lines = [" ".join(islice(text, length - 1)) + "\n" for length in lengths]
                (folder / f"text.{language}").write_text("".join(lines))
                (folder / f"few.{language}").write_text("".join(lines[: self.sentences]))
            flags = "-s a -t b --joined-dictionary --validpref few --testpref text"
        else:
            # Songs are mostly longer than a line, so lines are all full.
            fields = [[f"<{at}-{n}>" for n in range(size)] for at, size in enumerate(FIELD_SIZES)]
            words = [word for field in fields for word in field]
            lines = []
            for _ in range(self.sentences * min(batches, DISTINCT_BATCHES)):
                columns = [zipf(draw, field, self.length - 2) for field in fields]
                notes = chain.from_iterable(zip(*columns, strict=True))
                lines.append(" ".join([*["<s>"] * 8, *notes, *["</s>"] * 7]) + "\n")
            (folder / "text").write_text("".join(islice(cycle(lines), self.sentences * batches)))
            flags = "--only-source"
        (folder / "words").write_text("".join(f"{word} 0\n" for word in words))
        line = f"preprocess {flags} --srcdict words --trainpref text --destdir ."
        subprocess.run([ferroseq, *line.split()], cwd=folder, check=True, capture_output=True)


SHAPES = {
    "transformer_tiny": Shape(4, 128, 256, 4, 128, 32, 10_000),
    "transformer_base": Shape(6, 512, 2048, 8, 256, 32, 32_768),
    "transformer_big": Shape(6, 1024, 4096, 16, 128, 32, 32_768),
    "musicbert_small": Shape(4, 512, 2048, 8, 8, 1002),
    "musicbert_base": Shape(12, 768, 3072, 12, 4, 1002),
}
