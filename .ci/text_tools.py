"""Compares ferroseq's tokenizers and scores with the tools that they replace, on all raw text.

python .ci/text_tools.py FERROSEQ DATA_FOLDER
"""

import filecmp
import gzip
import re
from collections.abc import Iterable
from functools import cache
from itertools import accumulate
from pathlib import Path

import pythainlp
import sacrebleu
import sacremoses
import sentencepiece
from running import ferroseq, filtered, peer, read_lines, run_checks, write_lines
from subword_nmt.apply_bpe import BPE

THAI = "thai/tst2010-2013_th-en"


@cache
def text(language: str) -> list[str]:
    lines = read_lines(f"{THAI}.{language}") if language != "de" else []
    if language != "th":
        packed = Path(f"text/train.raw.{language}.gz").read_bytes()
        lines += gzip.decompress(packed).decode().split("\n")[:-1]
        lines += read_lines(f"text/valid.raw.{language}") + read_lines(f"text/test.raw.{language}")
    write_lines(language, lines)
    return lines


def assert_same(what: str, ours: list[str], theirs: Iterable[str]) -> None:
    assert ours, f"{what}: there is nothing to compare"
    different = [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]]
    assert not different, f"{what}: {len(different)} lines differ, as {different[:5]}"


def pieces(model: str, lines: list[str]) -> list[str]:
    processor = sentencepiece.SentencePieceProcessor(model_file=model)
    return [" ".join(line) for line in processor.encode(lines, out_type=str)]


def train_googles(language: str, size: int, **options: object) -> str:
    sentencepiece.SentencePieceTrainer.train(
        input=language, model_prefix="google", vocab_size=size, minloglevel=2, **options
    )
    return "google.model"


def googles_models_give_the_same_pieces() -> None:
    everything = text("en") + text("de") + text("th")
    variants: list[tuple[str, dict[str, object]]] = [
        ("th", {}),
        ("de", {"model_type": "bpe"}),
        ("th", {"model_type": "bpe", "byte_fallback": True}),
        ("de", {"model_type": "word"}),
        ("th", {"model_type": "char"}),
        ("de", {"byte_fallback": True, "user_defined_symbols": "the,.."}),
    ]
    for language, options in variants:
        model = train_googles(language, 4000, **options)
        ours = filtered(f"tokenizer encode --sentencepiece-model {model}", everything)
        assert_same(f"{language} {options}", ours, pieces(model, everything))


def our_unigram_models_load_and_are_as_compact() -> None:
    for language, size in [("en", 8000), ("de", 8000), ("th", 4000)]:
        lines = text(language)
        ferroseq(f"tokenizer train {language} --vocab-size {size} --out ours.model")
        assert len(sentencepiece.SentencePieceProcessor(model_file="ours.model")) == size
        ours = filtered("tokenizer encode --sentencepiece-model ours.model", lines)
        assert_same(language, ours, pieces("ours.model", lines))
        googles = pieces(train_googles(language, size), lines)
        ratio = len(" ".join(ours).split()) / len(" ".join(googles).split())
        print(f"{language}, {size} pieces: {ratio:.3f} times as many tokens as Google's model")
        assert ratio <= 1.02


def moses_gives_the_same_tokens_and_text() -> None:
    borrowed = [("en", "fr"), ("de", "es"), ("en", "it"), ("de", "cs"), ("en", "fi")]
    for language, rules in [("en", "en"), ("de", "de"), ("th", "th"), *borrowed]:
        splitter, joiner = sacremoses.MosesTokenizer(rules), sacremoses.MosesDetokenizer(rules)
        lines = text(language)[: None if rules == language else 6000]
        ours = filtered(f"tokenizer encode --tokenizer moses --source-lang {rules}", lines)
        theirs = [splitter.tokenize(x, aggressive_dash_splits=True, return_str=True) for x in lines]
        assert_same(f"splitting {rules}", ours, theirs)
        if rules == "cs":
            # sacremoses takes the space from before every number of a line that ends in one.
            theirs = [line for line in theirs if not re.search(r" [0-9]+ [.,]$", line)]
        ours = filtered(f"tokenizer decode --tokenizer moses --source-lang {rules}", theirs)
        assert_same(f"joining {rules}", ours, (joiner.detokenize(x.split()) for x in theirs))


def subword_nmt_learns_and_applies_the_same_codes() -> None:
    everything = text("en") + text("de") + text("th")
    write_lines("all", everything)
    peer("subword-nmt learn-bpe --symbols 3000 --input all --output theirs.codes")
    ferroseq("tokenizer train all --bpe subword_nmt --vocab-size 3000 --out ours.codes")
    assert filecmp.cmp("ours.codes", "theirs.codes", shallow=False)
    for path in ["ours.codes", "text/codes"]:
        with open(path, encoding="utf-8") as file:
            codes = BPE(file)
        ours = filtered(f"tokenizer encode --bpe subword_nmt --bpe-codes {path}", everything)
        assert_same(path, ours, map(codes.process_line, everything))


def newmm_mostly_agrees_with_pythainlp() -> None:
    lines, words = text("th"), Path(pythainlp.__file__).parent / "corpus/words_th.txt"
    output = filtered(f"tokenizer encode --tokenizer newmm --word-list {words}", lines)
    ours = [line.replace("<space>", " ").split() for line in output]
    theirs = [" ".join(pythainlp.word_tokenize(line, engine="newmm")).split() for line in lines]
    cuts = [[set(accumulate(map(len, line))) for line in side] for side in (ours, theirs)]
    shared = sum(len(a & b) for a, b in zip(*cuts, strict=True))
    f1 = 2 * shared / sum(len(line) for side in cuts for line in side)
    same = sum(a == b for a, b in zip(ours, theirs, strict=True)) / len(lines)
    print(f"newmm: {same:.1%} of the lines are the same; F1 of word boundaries {f1:.2%}")
    assert f1 > 0.99


def scores_are_sacrebleus() -> None:
    for language in ["en", "de", "th"]:
        references = text(language)
        # Half of each line is the reference's, and the rest is from the line before.
        pairs = zip(references, references[-1:] + references[:-1], strict=True)
        hypotheses = [a[: len(a) // 2] + b[len(b) // 2 :] for a, b in pairs]
        write_lines("hypotheses", hypotheses)
        score = f"score --sys hypotheses --ref {language}"
        cases = [
            (f"--sacrebleu --tokenize {name}", sacrebleu.BLEU(tokenize=name, force=True))
            for name in ["13a", "intl", "char", "zh", "none"]
        ]
        cases += [
            (f"--chrf --chrf-word-order {order}", sacrebleu.CHRF(word_order=order))
            for order in [0, 2]
        ]
        for flags, metric in cases:
            result = metric.corpus_score(hypotheses, [references])
            lines = [ferroseq(f"{score} {flags}"), result.format(2, False, metric.get_signature())]
            ours, theirs = (re.sub(r"version:\S+", "", line.strip()) for line in lines)
            assert ours == theirs, (language, ours, theirs)


if __name__ == "__main__":
    run_checks(
        googles_models_give_the_same_pieces,
        our_unigram_models_load_and_are_as_compact,
        moses_gives_the_same_tokens_and_text,
        subword_nmt_learns_and_applies_the_same_codes,
        newmm_mostly_agrees_with_pythainlp,
        scores_are_sacrebleus,
    )
