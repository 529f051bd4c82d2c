"""Fine-tunes a model of each class of Transformers, and runs its export there and in CTranslate2.

python .ci/pretrained.py FERROSEQ DATA_FOLDER
"""

import math
import sys
from pathlib import Path

import ctranslate2
import torch
import transformers
from running import ROOT, ferroseq, filtered, read_lines, run_checks, write_lines

MODELS = ROOT / "tests/fixtures/pretrained"
sys.path.append(str(MODELS))

from make_pretrained import KINDS, ODD_LINES, write_random_model  # noqa: E402
from record import Reference  # noqa: E402
from vocabularies import Corpus  # noqa: E402

TRAIN = "--lr 0.005 --max-update 40 --max-tokens 400 --log-format none"


def toy_text(split: str, language: str) -> list[str]:
    return read_lines(str(ROOT / f"tests/fixtures/languages/{split}.{language}"))


def fine_tune(name: str, folder: str, codes: list[str], language: str, flags: list[str]) -> None:
    """From English into `language`. The `flags` are those of `preprocess` and of `train`."""
    Path(folder).mkdir()
    for split in ["train", "valid"]:
        for code, own in zip(codes, ["en", language], strict=True):
            write_lines(f"{folder}/{split}.{code}", toy_text(split, own))
    ferroseq(
        f"preprocess -s {codes[0]} -t {codes[1]} --trainpref {folder}/train --validpref"
        f" {folder}/valid --vocab-from {MODELS / name} --destdir {folder}/data {flags[0]}"
    )
    start = f"--finetune-from-model {MODELS / name}"
    ferroseq(f"train {folder}/data {start} {TRAIN} --save-dir {folder} {flags[1]}")
    ferroseq(f"export {folder}/checkpoint_last.safetensors --format hf --out {folder}/hf")


def our_scores(folder: str) -> list[list[float]]:
    """The log-probability of each token of each validation pair."""
    output = ferroseq(
        f"generate {folder}/data --path {folder}/checkpoint_last.safetensors --gen-subset valid"
        " --score-reference"
    )
    rows = dict(line[2:].split("\t") for line in output.split("\n") if line.startswith("P-"))
    return [[float(x) * math.log(2) for x in rows[str(id)].split()] for id in range(len(rows))]


def check_export(name: str, folder: str, codes: list[str | None], language: str) -> None:
    original = Reference(str(MODELS / name))
    export = Reference(f"{folder}/hf", *codes)
    assert type(export.model) is type(original.model), name
    assert type(export.tokenizer) is type(original.tokenizer), name

    sources, targets = toy_text("valid", "en"), toy_text("valid", language)
    for source, target, found in zip(sources, targets, our_scores(folder), strict=True):
        ids = export.target_ids(target)
        scores = export.logits(export.source_ids(source), ids).log_softmax(-1)
        theirs = scores[range(len(ids)), ids]
        torch.testing.assert_close(torch.tensor(found), theirs, atol=1e-4, rtol=0)

    ours = filtered(f"translate {folder}/checkpoint_last.safetensors --beam 1", sources)
    assert len(set(ours)) > 3, (name, ours)
    assert ours == [export.translate(line, num_beams=1) for line in sources], name
    assert ours == filtered(f"translate {folder}/hf --beam 1", sources), name


def check_conversion(folder: str, codes: list[str | None]) -> None:
    export = Reference(f"{folder}/hf", *codes)
    ctranslate2.converters.TransformersConverter(f"{folder}/hf").convert(f"{folder}/ct2")
    translator = ctranslate2.Translator(f"{folder}/ct2")
    spell = export.tokenizer.convert_ids_to_tokens
    for source, target in zip(toy_text("valid", "en"), toy_text("valid", "de"), strict=True):
        ids = export.target_ids(target)
        logits = export.logits(export.source_ids(source), ids)
        if export.model.config.model_type == "marian":
            # CTranslate2 drops this row.
            logits[:, export.tokenizer.pad_token_id] = -math.inf
        wanted = logits.log_softmax(-1)[range(len(ids)), ids]
        [found] = translator.score_batch([spell(export.source_ids(source))], [spell(ids[:-1])])
        torch.testing.assert_close(torch.tensor(found.log_probs), wanted, atol=1e-3, rtol=0)


def an_export_is_the_class_that_came_in() -> None:
    for name, kind in KINDS.items():
        codes = [kind.codes[0] or "en", kind.codes[1] or "de"]
        for way, flags in {"whole": "", "lora": "--lora-rank 4 --lora-alpha 4"}.items():
            fine_tune(name, f"{name}-{way}", codes, "de", ["", flags])
            check_export(name, f"{name}-{way}", kind.codes[:2], "de")
        # Its converter knows only a Marian with one vocabulary.
        if name != "marian-separate":
            check_conversion(f"{name}-whole", kind.codes[:2])


def a_changed_vocabulary_loads_too() -> None:
    edits = "--add-pieces 25 --trim-vocab --user-defined-symbols <BT>"
    cases: dict[str, tuple[list[str | None], str]] = {
        "marian": ([None, None], ""),
        "marian-many": ([None, "cs"], "--add-language cs=fr"),
        "marian-separate": ([None, None], ""),
        "m2m100": (["en", "cs"], ""),
        "nllb": (["eng_Latn", "slk_Latn"], "--add-language slk_Latn=ces_Latn"),
        "mbart50": (["en_XX", "cs_CZ"], ""),
        "bart": ([None, None], ""),
    }
    for name, (codes, flags) in cases.items():
        folder = f"{name}-changed"
        endings = [codes[0] or "en", codes[1] or "cs"]
        fine_tune(name, folder, endings, "cs", [f"{edits} {flags}", "--lr 0.02 --max-update 200"])
        check_export(name, folder, codes, "cs")
        if name != "marian-separate":
            check_conversion(folder, codes)


def real_text_gets_the_ids_of_each_tokenizer() -> None:
    english, german = (read_lines(f"text/valid.raw.{language}") for language in ["en", "de"])
    thai = read_lines("thai/tst2010-2013_th-en.th")
    corpus = Corpus(english, german + thai[:1000], 2000)
    lines = (
        read_lines("text/test.raw.en") + read_lines("text/test.raw.cs") + thai[-500:] + ODD_LINES
    )
    for name, kind in KINDS.items():
        write_random_model(kind, corpus, Path(name))
        codes = [kind.codes[0] or "en", kind.codes[1] or "de"]
        for code in codes:
            write_lines(f"lines.{code}", lines)
        ferroseq(
            f"preprocess -s {codes[0]} -t {codes[1]} --testpref lines --vocab-from {name}"
            f" --destdir {name}/data --dict-only"
        )
        reference = Reference(name, *kind.codes[:2])
        tokenizer = reference.tokenizer
        for code, side in zip(codes, ["text", "text_target"], strict=True):
            ours = filtered(f"tokenizer encode --from {name}/data/tokenizer.{code}.json", lines)
            theirs = tokenizer(**{side: lines}, add_special_tokens=False).input_ids
            ids = tokenizer.get_vocab()
            if name == "marian-separate" and side == "text_target":
                ids = tokenizer.target_encoder
            for line, tokens, wanted in zip(lines, ours, theirs, strict=True):
                found = [ids.get(token, ids["<unk>"]) for token in tokens.split()]
                assert found == wanted, (name, line, tokens, wanted)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    run_checks(
        an_export_is_the_class_that_came_in,
        a_changed_vocabulary_loads_too,
        real_text_gets_the_ids_of_each_tokenizer,
    )
