"""The models that the benchmarks train, as ferroseq's flags and as random data of their size."""

import random
import subprocess
from dataclasses import dataclass
from itertools import chain, cycle, islice
from pathlib import Path

FIELD_SIZES = [256, 128, 129, 256, 128, 32, 254, 49]
# More batches than these repeat them, which is quicker to write.
DISTINCT_BATCHES = 20


def zipf(draw: random.Random, words: list[str], count: int) -> list[str]:
    """The nth word comes 1/n times as often as the first, as in real text."""
    return draw.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=count)


@dataclass(frozen=True)
class Shape:
    """A batch has `sentences` of `length` tokens a side or, without a vocabulary, octuples."""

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
        task = "--arch musicbert_small --sample-break-mode eos"
        if self.vocabulary:
            task = "--share-all-embeddings --criterion label_smoothed_cross_entropy"
            task += " --label-smoothing 0.1"
        rest = f"--batch-size {self.sentences} --required-batch-size-multiple 1 --lr 1e-4"
        return [*flags, *f"{task} {rest} --no-save --disable-validation --log-format json".split()]

    def write_data(self, ferroseq: str, folder: Path, batches: int) -> None:
        """All lines are equally long, so that a peer has no padding to compute."""
        draw = random.Random(1)
        count = self.sentences * min(batches, DISTINCT_BATCHES)
        if self.vocabulary:
            words = [f"w{number}" for number in range(self.vocabulary - 4)]
            text = zipf(draw, words, count * (self.length - 1))
            lines = [text[line::count] for line in range(count)]
            names, flags = ["text.a", "text.b"], "-s a -t b --joined-dictionary"
        else:
            fields = [[f"<{at}-{n}>" for n in range(size)] for at, size in enumerate(FIELD_SIZES)]
            words = [word for field in fields for word in field]
            lines = []
            for _ in range(count):
                columns = [zipf(draw, field, self.length - 2) for field in fields]
                notes = chain.from_iterable(zip(*columns, strict=True))
                lines.append([*["<s>"] * 8, *notes, *["</s>"] * 7])
            names, flags = ["text"], "--only-source"
        (folder / "words").write_text("".join(f"{word} 0\n" for word in words))
        distinct = [" ".join(line) + "\n" for line in lines]
        for name in names:
            (folder / name).write_text("".join(islice(cycle(distinct), self.sentences * batches)))
        line = f"preprocess {flags} --srcdict words --trainpref text --destdir ."
        subprocess.run([ferroseq, *line.split()], cwd=folder, check=True, capture_output=True)


SHAPES = {
    "transformer_tiny": Shape(4, 128, 256, 4, 128, 32, 10_000),
    "transformer_base": Shape(6, 512, 2048, 8, 256, 32, 32_768),
    "transformer_big": Shape(6, 1024, 4096, 16, 128, 32, 32_768),
    "musicbert_small": Shape(4, 512, 2048, 8, 8, 1002),
    "musicbert_base": Shape(12, 768, 3072, 12, 4, 1002),
}
