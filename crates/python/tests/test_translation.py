"""A loaded translation model."""

import json
import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ferroseq
import numpy as np
import pytest
from safetensors.numpy import load_file
from support import FIXTURES, JOINED, NLLB, SONG, command, lines_of

SOURCES = lines_of("text/test.en")
TARGETS = lines_of("text/test.de")


def translated(path, lines=SOURCES, **keywords):
    return command("translate", path, text="\n".join(lines) + "\n", **keywords).splitlines()


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"beam": 2, "lenpen": 0.1, "remove_bpe": True},
        {"sampling": True, "beam": 1, "seed": 5, "buffer_size": 5},
        {"max_len_a": 0.5, "max_len_b": 1, "split_sentences": True, "replace_unk": True},
    ],
)
def test_translations_are_the_commands(checkpoint, keywords):
    lines = [*SOURCES, "", "the okapi sees the dog . The fox ."]
    ours = ferroseq.load(checkpoint).translate(lines, **keywords)
    assert ours == translated(checkpoint, lines, **keywords)
    assert len(set(ours)) > 3


def test_every_kind_of_file_is_opened(checkpoint):
    pt = FIXTURES / "models/post.pt"
    assert ferroseq.load(pt, data=JOINED).translate(SOURCES) == translated(pt, data=JOINED)
    ensemble = ferroseq.load([checkpoint, pt])
    assert ensemble.translate(SOURCES) == translated(f"{checkpoint}:{pt}")
    with pytest.raises(ValueError, match="several sets of weights"):
        len(ensemble.weights)
    int8 = ferroseq.load(checkpoint, compute_type="int8")
    assert int8.translate(SOURCES) == translated(checkpoint, compute_type="int8")
    exact = ferroseq.load(checkpoint, cpu=True).score(SOURCES, TARGETS)
    assert 0 < abs(int8.score(SOURCES, TARGETS) / exact - 1).max() < 0.2


@pytest.mark.parametrize("name", ["marian", "marian-many", "m2m100", "nllb", "mbart50", "bart"])
def test_a_model_of_transformers_translates_and_scores_as_it_does_there(name):
    recording = json.loads((FIXTURES / f"pretrained/expected/{name}.json").read_text("utf-8"))
    cases = recording["cases"]
    languages = dict(zip(["source_lang", "target_lang"], recording["languages"], strict=True))
    model = ferroseq.load(FIXTURES / "pretrained" / name, **languages)
    sources, targets = ([case[key] for case in cases] for key in ["source", "target"])
    assert model.translate(sources) == [case["configured"] for case in cases]

    with pytest.raises(ValueError, match="target 11 has </s> in it"):
        model.score(sources, targets)
    del sources[10], targets[10], cases[10]
    scores = model.score(sources, targets, per_token=True)
    assert [len(tokens) for tokens in scores] == [len(case["target_ids"]) for case in cases]
    for index, logits in load_file(FIXTURES / f"pretrained/expected/{name}.safetensors").items():
        ids = cases[int(index)]["target_ids"][: len(logits)]
        expected = logits[range(len(ids)), ids] - np.logaddexp.reduce(logits, axis=1)
        np.testing.assert_allclose(scores[int(index)][: len(ids)], expected, atol=1e-3)


def test_one_model_serves_several_directions():
    lines = ["A tired fox follows a big wolf."]
    model = ferroseq.load(NLLB, source_lang="eng_Latn")
    found = {}
    for target in ["deu_Latn", "fra_Latn", "deu_Latn"]:
        found[target] = model.translate(lines, target_lang=target)
        assert found[target] == translated(NLLB, lines, source_lang="eng_Latn", target_lang=target)
    back = {"source_lang": "deu_Latn", "target_lang": "eng_Latn"}
    assert model.translate(found["deu_Latn"], **back) == translated(NLLB, found["deu_Latn"], **back)
    assert len({model.score(lines, lines, target_lang=target)[0] for target in found}) == 2
    with pytest.raises(ValueError, match="--target-lang"):
        model.translate(lines)


def test_scores_are_those_of_generate_in_natural_logarithms(checkpoint):
    printed = command("generate", JOINED, path=checkpoint, score_reference=True)
    rows = dict(line.split("\t", 1) for line in printed.splitlines() if line.startswith("P-"))
    model = ferroseq.load(checkpoint)
    each = model.score(SOURCES, TARGETS, per_token=True)
    for index, tokens in enumerate(each):
        expected = np.array(rows[f"P-{index}"].split(), float)
        np.testing.assert_allclose(tokens / math.log(2), expected, atol=1e-4)
    np.testing.assert_allclose(model.score(SOURCES, TARGETS), [sum(row) for row in each], 1e-6)
    assert model.score(SOURCES[0], TARGETS[0]).shape == (1,)


def test_pairs_that_cannot_be_scored_are_named(checkpoint):
    model = ferroseq.load(checkpoint)
    long = "the " * 2000
    with pytest.raises(ValueError, match="2 sources and 1 targets"):
        model.score(["a", "b"], ["a"])
    with pytest.raises(ValueError, match="target 2 has 2001 tokens"):
        model.score(["the", "the"], ["der", long])
    with pytest.raises(ValueError, match="line 1 has 2001 tokens"):
        model.score([long], ["der"])
    pairs = [long, "", "the"], ["der", "", long]
    skipped = model.score(*pairs, skip_invalid_size_inputs_valid_test=True)
    assert np.isnan(skipped).tolist() == [True, False, True]
    assert model.score([long], ["der"], truncate_source=True)[0] < 0


def test_lines_may_come_as_people_have_them(checkpoint):
    model = ferroseq.load(checkpoint)
    clean = model.translate(SOURCES)
    Path("text").write_bytes(("\ufeff" + "\r\n".join(SOURCES)).encode())
    with open("text", encoding="utf-8", newline="") as file:
        assert model.translate(file) == clean
    assert model.translate(np.array(SOURCES)) == clean
    assert model.translate(line.replace(" ", "\n") for line in SOURCES) == clean
    assert model.translate(SOURCES[0]) == clean[0]
    assert model.translate([]) == []
    with pytest.raises(TypeError, match=r"lines\[1\] is nan"):
        model.translate(["the", math.nan])


def test_weights_are_those_of_an_export(checkpoint):
    command("export", checkpoint, out="export.safetensors")
    expected = load_file("export.safetensors")
    weights = ferroseq.load(checkpoint).weights
    assert set(weights) == {name for name in expected if not name.endswith(("version", "tensor"))}
    for name, values in weights.items():
        np.testing.assert_array_equal(values, expected[name], strict=True)
    name = "decoder.embed_tokens.weight"
    weights[name].fill(0)
    assert weights[name].any() and weights.get("optimizer.exp_avg." + name) is None


def test_adapters_are_added_to_the_weights():
    path = FIXTURES / "format/v2-lora.safetensors"
    command("export", path, out="export.safetensors")
    expected, stored = load_file("export.safetensors"), load_file(path)
    weights = ferroseq.load(path).weights
    for name, values in weights.items():
        np.testing.assert_array_equal(values, expected[name])
    name = "decoder.layers.0.self_attn.q_proj.weight"
    assert (weights[name] != stored[name]).any()


def test_a_call_reads_the_tokenizer_that_it_names_and_replaces_those_of_load(checkpoint):
    model = ferroseq.load(checkpoint)
    for codes in ["#version: 0.2\nt h\n", "#version: 0.2\nt h\nth e</w>\n"]:
        Path("codes").write_text(codes)
        assert model.translate(SOURCES, bpe_codes="codes") == translated(
            checkpoint, bpe_codes="codes"
        )
    model = ferroseq.load(checkpoint, bpe_codes="codes")
    before = model.translate(SOURCES)
    os.remove("codes")
    assert model.translate(SOURCES) == before

    joining = ferroseq.load(checkpoint, tokenizer="moses", moses_no_dash_splits=True)
    pair = "the fox-dog", "der"
    splitting = ferroseq.load(checkpoint, tokenizer="moses").score(*pair)
    assert joining.score(*pair, moses_no_dash_splits=False) == splitting != joining.score(*pair)


def test_what_load_is_given_holds_for_every_call(checkpoint):
    pair = "the <x> dog", "der"
    symbols = ["<x>"]
    listed, iterated = (
        ferroseq.load(checkpoint, tokenizer="moses", user_defined_symbols=given)
        for given in [symbols, iter(symbols)]
    )
    expected = listed.score(*pair)
    assert expected != ferroseq.load(checkpoint, tokenizer="moses").score(*pair)
    symbols.clear()
    assert listed.score(*pair) == iterated.score(*pair) == expected


def test_a_model_outlives_its_file(checkpoint):
    name = "encoder.embed_tokens.weight"
    for copy in ["replaced", "emptied"]:
        shutil.copy(checkpoint, copy)
    replaced, emptied = ferroseq.load("replaced"), ferroseq.load("emptied")
    os.remove("replaced")
    Path("emptied").write_bytes(b"")
    assert replaced.translate(SOURCES) == emptied.translate(SOURCES) == translated(checkpoint)
    np.testing.assert_array_equal(replaced.weights[name], load_file(checkpoint)[name])
    with pytest.raises(ValueError, match="emptied has been written over"):
        emptied.weights[name]


def test_a_model_is_shared_by_threads(checkpoint):
    model = ferroseq.load(checkpoint)
    jobs = [(SOURCES[start:], 1 + start % 4) for start in range(12)] * 4

    def translate(job):
        return model.translate(job[0], beam=job[1])

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(translate, jobs)) == list(map(translate, jobs))


def test_a_model_of_the_wrong_kind_says_so(checkpoint, musicbert):
    with pytest.raises(ValueError, match="holds a translation model"):
        ferroseq.load(checkpoint).embed(SONG)
    with pytest.raises(ValueError, match="holds a MusicBERT"):
        ferroseq.load(musicbert).translate(["a"])
    with pytest.raises(FileNotFoundError, match="missing.safetensors"):
        ferroseq.load("missing.safetensors")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ferroseq.load(checkpoint, data="nowhere")
