"""The functions on text and on model files, beside their commands."""

import json
from pathlib import Path

import ferroseq
import pytest
from support import FIXTURES, JOINED, assert_same_tensors, command, lines_of

TEXT = FIXTURES / "text"
SYSTEM, REFERENCE = TEXT / "scored.de", TEXT / "test.de"


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_preprocess_writes_the_same_folder():
    keywords = {"source_lang": "en", "target_lang": "de", "trainpref": TEXT / "train"}
    keywords |= {"bpe": "sentencepiece", "vocab_size": 50}
    command("preprocess", **keywords, validpref=f"{TEXT}/valid,{TEXT}/test", destdir="expected")
    folder = ferroseq.preprocess(**keywords, validpref=[TEXT / "valid", TEXT / "test"])
    assert folder == Path("data-bin") and files_in(folder) == files_in("expected")
    assert ferroseq.inspect(folder) == command("inspect", folder)


def test_validate_returns_the_figures_of_each_split(checkpoint, capsys):
    figures = ferroseq.validate(JOINED, checkpoint, valid_subset=["valid", "test"])
    assert capsys.readouterr().out == ""
    printed = command(
        "validate", JOINED, path=checkpoint, valid_subset="valid,test", log_format="json"
    )
    expected = {
        key: value for line in printed.splitlines() for key, value in json.loads(line).items()
    }
    assert list(figures) == list(expected) and "test_loss" in figures
    for key in (key for key in expected if not key.endswith("wps")):
        assert figures[key] == pytest.approx(float(expected[key]), rel=1e-5)


def test_generate_returns_what_the_command_prints(checkpoint):
    expected = command("generate", JOINED, path=checkpoint, nbest=2)
    assert ferroseq.generate(JOINED, checkpoint, nbest=2) == expected


def test_export_and_average_return_what_they_have_written(checkpoint):
    command("export", checkpoint, out="expected.safetensors", dtype="f16")
    export = ferroseq.export(checkpoint, "ours.safetensors", dtype="f16")
    assert export.read_bytes() == Path("expected.safetensors").read_bytes()
    command("average", "--inputs", checkpoint, export, output="mean.safetensors")
    average = ferroseq.average([checkpoint, export], "average.pt")
    assert average == Path("average.safetensors")
    assert_same_tensors(average, "mean.safetensors")


@pytest.mark.parametrize(
    ("keywords", "names"),
    [({"order": 2}, ["bleu"]), ({"sacrebleu": True, "chrf": True}, ["bleu", "chrf", "chrf++"])],
)
def test_files_and_sentences_get_the_commands_scores(keywords, names):
    keywords = {**keywords, "ignore_case": True}
    expected = command("score", sys=SYSTEM, ref=REFERENCE, **keywords)
    sentences = lines_of("text/scored.de"), lines_of("text/test.de")
    for system, reference in [
        (SYSTEM, str(REFERENCE)),
        sentences,
        (iter(sentences[0]), [REFERENCE]),
    ]:
        scores = ferroseq.score(system, reference, **keywords)
        assert scores.report == expected and list(scores) == names
        for figure, line in zip(scores.values(), expected.splitlines(), strict=True):
            assert 0 < figure < 100 and f" = {figure:.2f}" in line


def test_several_references_and_systems_are_lists_of_lists():
    reference = lines_of("text/test.de")
    system = [line.replace("den", "einen") for line in reference]
    Path("system").write_text("\n".join(system), "utf-8")
    assert ferroseq.score(system, [reference, system])["bleu"] == 100
    each = ferroseq.score(system, reference, sentence_bleu=True)
    printed = command("score", sys="system", ref=REFERENCE, sentence_bleu=True).splitlines()
    assert [f"{figure:.2f}," for figure in each["sentence_bleu"]] == [
        line.split()[3] for line in printed
    ]

    rows = ferroseq.score(system, reference, paired_bs=[reference], paired_bs_n=50)["paired_bs"]
    table = command("score", sys="system", ref=REFERENCE, paired_bs=REFERENCE, paired_bs_n=50)
    assert rows[0]["p"] is None and rows[1]["system"] == "<paired_bs 1>"
    assert f"{rows[1]['p']:.4f}" == table.split()[-1]
    with pytest.raises(ValueError, match="<sys> has 12 lines, and <ref> has 11"):
        ferroseq.score(system, reference[1:])


def test_a_tokenizer_is_learned_and_splits_and_joins():
    command("tokenizer", "train", TEXT / "train.en", out="expected.model", vocab_size=40)
    model = ferroseq.tokenizer.train([TEXT / "train.en"], "ours.model", vocab_size=40)
    assert model.read_bytes() == Path("expected.model").read_bytes()
    lines = lines_of("text/test.en")
    split = ferroseq.tokenizer.encode(lines, sentencepiece_model=model)
    printed = command("tokenizer", "encode", text="\n".join(lines), sentencepiece_model=model)
    assert split == printed.splitlines() != lines
    assert ferroseq.tokenizer.decode(split, sentencepiece_model=model) == lines
    stored = FIXTURES / "format/v2-tokenizer.es.json"
    assert ferroseq.tokenizer.encode("Hola, mundo.", from_=stored) == "Hola , mundo ."
