"""Translates a file with CTranslate2, with the flags that `ferroseq translate` is given."""

import argparse
import os
import sys
from pathlib import Path

# CTranslate2 would import these for its converters, and be charged for their time and memory.
sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]
import ctranslate2  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("--input", type=Path)
parser.add_argument("--beam", type=int)
parser.add_argument("--min-len", type=int, default=1)
parser.add_argument("--max-len-b", type=int, default=200)
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--compute-type", default="float32")
options = parser.parse_args()

lines = [line.split() for line in options.input.read_text().splitlines()]
cores = len(os.sched_getaffinity(0))
# One batch to a core is its fastest way, if there are enough.
workers = cores if len(lines) > options.batch_size else 1
translator = ctranslate2.Translator(
    options.model,
    compute_type=options.compute_type,
    inter_threads=workers,
    intra_threads=cores // workers,
)
results = translator.translate_batch(
    lines,
    max_batch_size=options.batch_size,
    beam_size=options.beam,
    min_decoding_length=options.min_len,
    # Its limit counts the decoder's steps, and fairseq's leaves out the one that ends a sentence.
    max_decoding_length=options.max_len_b + 1,
)
print("\n".join(" ".join(result.hypotheses[0]) for result in results))
