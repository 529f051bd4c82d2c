"""Prints the median milliseconds of CTranslate2's call and of ours, for one sentence on a loaded
model. CTranslate2 gets one thread or all cores, whichever is faster."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import ferroseq

# CTranslate2 would import these for its converters.
sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]
import ctranslate2  # noqa: E402

ROUNDS = 7
CALLS = 10
# Long enough for the threads of the last library to stop spinning.
PAUSE_SECONDS = 0.3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("converted")
parser.add_argument("input", type=Path)
parser.add_argument("compute_type")
parser.add_argument("--beam", type=int)
parser.add_argument("--min-len", type=int, default=1)
parser.add_argument("--max-len-b", type=int, default=200)
options = parser.parse_args()
sentence = options.input.read_text().strip()


def theirs(threads: int) -> Callable[[], str]:
    translator = ctranslate2.Translator(
        options.converted, compute_type=options.compute_type, intra_threads=threads
    )
    # Its limit counts the decoder's steps, and fairseq's leaves out the one that ends a sentence.
    lengths = {"min_decoding_length": options.min_len, "max_decoding_length": options.max_len_b + 1}

    def translate() -> str:
        found = translator.translate_batch([sentence.split()], beam_size=options.beam, **lengths)
        return " ".join(found[0].hypotheses[0])

    return translate


def ours() -> Callable[[], str]:
    model = ferroseq.load(options.model, cpu=True)
    return lambda: model.translate(
        sentence, beam=options.beam, min_len=options.min_len, max_len_b=options.max_len_b
    )


sides = [theirs(1), theirs(len(os.sched_getaffinity(0))), ours()]
times: list[list[float]] = [[] for _ in sides]
for _ in range(ROUNDS):
    for translate, own in zip(sides, times, strict=True):
        time.sleep(PAUSE_SECONDS)
        translate()
        for _ in range(CALLS):
            started = time.perf_counter()
            translate()
            own.append(1000 * (time.perf_counter() - started))
one_thread, all_cores, own_median = map(statistics.median, times)
print(min(one_thread, all_cores), own_median)
