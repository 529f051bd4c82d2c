"""Runs a published BART beside Transformers, for `.ci/slow pretrained`.

python .ci/published.py FERROSEQ DATA_FOLDER
"""

import json
import os
import sys
from pathlib import Path

import torch
import transformers
from running import ROOT, ferroseq, filtered, read_lines, run_checks, write_lines

sys.path.append(str(ROOT / "tests/fixtures/pretrained"))

from record import Reference, record  # noqa: E402

MODEL = os.environ["FERROSEQ_MODEL"]
RECORDING = Path(os.environ["FERROSEQ_RECORDING"])


def articles() -> list[str]:
    """Stretches of a talk."""
    lines = read_lines("thai/tst2010-2013_th-en.en")
    return [" ".join(lines[first : first + 12]) for first in [0, 1000, 2000]]


def its_summaries_are_transformers() -> None:
    # This comes first, so that ferroseq fetches the model and Transformers reads that cache.
    ours = {
        key: filtered(f"translate {MODEL} {flags}", articles())
        for key, flags in [("greedy", "--beam 1"), ("configured", "")]
    }
    record(MODEL, [None, None], [(line, line) for line in articles()], RECORDING)
    cases = json.loads(RECORDING.with_suffix(".json").read_text(encoding="utf-8"))["cases"]
    for key, lines in ours.items():
        assert lines == [case[key] for case in cases], (key, lines, cases)


def its_tokens_are_transformers() -> None:
    lines = read_lines("text/test.raw.cs") + read_lines("thai/tst2010-2013_th-en.en")
    lines += read_lines("thai/tst2010-2013_th-en.th")
    write_lines("lines.a", lines)
    ferroseq(f"preprocess -s a --only-source --testpref lines --vocab-from {MODEL} --dict-only")
    ours = filtered("tokenizer encode --from data-bin/tokenizer.a.json", lines)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    for line, tokens in zip(lines, ours, strict=True):
        assert tokens.split() == tokenizer.tokenize(line), line


def its_tuned_export_is_the_same_in_transformers() -> None:
    for split in ["train", "valid"]:
        write_lines(f"{split}.long", articles())
        write_lines(f"{split}.short", [line[:60] for line in articles()])
    splits = "--trainpref train --validpref valid"
    ferroseq(f"preprocess -s long -t short {splits} --vocab-from {MODEL} --destdir data")
    ferroseq(f"train data --finetune-from-model {MODEL} --lora-rank 8 --max-update 3")
    ferroseq("export checkpoints/checkpoint_last.safetensors --format hf --out tuned")
    article = articles()[0]
    [ours] = filtered("translate checkpoints/checkpoint_last.safetensors --beam 1", [article])
    assert ours == Reference("tuned").translate(article, num_beams=1)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    run_checks(
        its_summaries_are_transformers,
        its_tokens_are_transformers,
        its_tuned_export_is_the_same_in_transformers,
    )
