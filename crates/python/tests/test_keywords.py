"""Keywords and their values, and errors."""

import json
import re
import shutil
from pathlib import Path

import ferroseq
import numpy as np
import pytest
from safetensors.numpy import load_file
from support import FIXTURES, JOINED, SONG, TINY, run_command


def settings_of(**keywords):
    run = ferroseq.train(JOINED, **{**TINY, "max_update": 1, **keywords})
    settings = ferroseq.load(run.last, cpu=True).settings
    shutil.rmtree("checkpoints")
    return settings


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda _: ferroseq.train(JOINED, max_updtae=3), "Did you mean 'max_update'?"),
        (lambda _: ferroseq.train(JOINED, on_recrod=print), "Did you mean 'on_record'?"),
        # A prefix would do on the command line, until a newer flag shared it.
        (lambda _: ferroseq.train(JOINED, max_upd=3), "Did you mean 'max_update'?"),
        (lambda _: ferroseq.preprocess(destdri="x"), "Did you mean 'destdir'?"),
        (lambda _: ferroseq.midi.tokens(SONG, hole=True), "Did you mean 'whole'?"),
        (lambda path: ferroseq.load(path).translate(["a"], baem=2), "Did you mean 'beam'?"),
        (lambda path: ferroseq.load(path).translate(["a"], cpu=True), "It is one of load()"),
        (lambda path: ferroseq.load(path, beam=2), "It is one of translate()"),
    ],
)
def test_a_mistyped_keyword_gets_a_suggestion(checkpoint, call, hint):
    with pytest.raises(TypeError, match=re.escape(hint)):
        call(checkpoint)


def test_values_may_be_pythons_and_numpys():
    plain = settings_of(
        lr="0.01,0.005", adam_betas="(0.9, 0.98)", seed=7, freeze="encoder.layers.0"
    )
    assert plain["seed"] == 7
    assert plain == settings_of(
        lr=np.array([0.01, 0.005]),
        adam_betas=(0.9, 0.98),
        seed=np.int64(7),
        freeze=["encoder.layers.0"],
        max_tokens=3e2,
        share_all_embeddings=np.True_,
        warmup_updates=None,
        fp16=False,
    )


def test_a_dict_is_a_dictionary_and_an_alias_is_its_flag(checkpoint):
    model = ferroseq.load(checkpoint, model_overrides={"max_target_positions": 77})
    assert model.settings["max_target_positions"] == 77
    assert settings_of(max_sentences=4)["batch_size"] == 4


def test_false_turns_off_what_a_recipe_or_an_architecture_turns_on():
    Path("recipe.yaml").write_text("common: {fp16: true}\nmodel: {encoder_learned_pos: true}\n")
    assert settings_of(config="recipe.yaml")["encoder_learned_pos"]
    off = settings_of(config="recipe.yaml", encoder_learned_pos=False, fp16=False, cpu=None)
    assert not off["encoder_learned_pos"]
    big = {"arch": "transformer_wmt_en_de_big_t2t", "encoder_layers": 1, "decoder_layers": 1}
    big |= {"decoder_embed_dim": 16, "decoder_ffn_embed_dim": 16}
    assert settings_of(**big)["encoder_normalize_before"]
    assert not settings_of(**big, encoder_normalize_before=False)["encoder_normalize_before"]


def test_an_empty_list_replaces_the_recipes():
    Path("recipe.yaml").write_text("optimization: {freeze: [encoder.layers.0]}\n")
    assert settings_of(config="recipe.yaml") != settings_of()
    assert settings_of(config="recipe.yaml", freeze=[]) == settings_of()


def test_false_turns_off_what_a_model_turns_on():
    path = FIXTURES / "format/v2-checkpoint.safetensors"
    name = "encoder.embed_tokens.weight"
    own, average, plain = (ferroseq.load(path, use_ema=choice) for choice in [None, True, False])
    np.testing.assert_array_equal(plain.weights[name], load_file(path)[name])
    assert (own.weights[name] == average.weights[name]).all()
    assert (plain.weights[name] != average.weights[name]).any()

    folder = shutil.copytree(FIXTURES / "pretrained/marian", Path("marian"))
    lines = ["A fox sees a wolf."] * 4
    greedy = ferroseq.load(folder).translate(lines, beam=1)
    configuration = json.loads((folder / "generation_config.json").read_text())
    configuration |= {"do_sample": True, "num_beams": 1, "temperature": 5.0}
    (folder / "generation_config.json").write_text(json.dumps(configuration))
    model = ferroseq.load(folder)
    assert model.translate(lines, sampling=False) == greedy != model.translate(lines)


def test_a_value_is_never_taken_for_a_flag(checkpoint):
    for name in ["--help", "-b: c,d.safetensors"]:
        shutil.copy(checkpoint, Path(name))
    assert "no fault found" in ferroseq.inspect("--help")
    average = ferroseq.average(["--help", Path("-b: c,d.safetensors")], "--out.safetensors")
    assert average == Path("--out.safetensors") and average.exists()
    assert ferroseq.load("-b: c,d.safetensors").settings == ferroseq.load(checkpoint).settings


@pytest.mark.parametrize(
    ("keywords", "kind", "message"),
    [
        ({"fp16": "no"}, TypeError, "fp16 cannot be 'no'; it is True or False"),
        ({"max_update": True}, TypeError, "max_update cannot be True"),
        ({"save_dir": ["a", "b"]}, TypeError, "save_dir cannot be"),
        ({"lr": object()}, TypeError, "lr cannot be"),
        ({"on_record": []}, TypeError, "on_record cannot be []"),
        ({"max_update": 2.5}, ValueError, "invalid value '2.5' for '--max-update"),
        ({"lr": float("nan")}, ValueError, "--lr"),
        ({"freeze": ["a,b"]}, ValueError, "an item of freeze has a comma"),
        ({"tpu": True}, ValueError, "fairseq's --tpu is not supported"),
    ],
)
def test_a_wrong_value_is_refused(keywords, kind, message):
    with pytest.raises(kind, match=re.escape(message)):
        ferroseq.train(JOINED, **{**TINY, "max_update": 1, **keywords})
    assert not Path("checkpoints").exists()


@pytest.mark.parametrize(
    ("data", "keywords", "kind"),
    [
        ("nowhere", {}, FileNotFoundError),
        (JOINED, {"restore_file": FIXTURES / "text/test.en"}, ValueError),
        (JOINED, {"encoder_attention_heads": 5}, ValueError),
        (JOINED, {"encoder_ffn_embed_dim": 2**20, "encoder_embed_dim": 2**16}, MemoryError),
        (JOINED, {"lr": 1e30, "no_save": True}, FloatingPointError),
        (JOINED, {"save_dir": "/dev/null/run"}, OSError),
    ],
)
def test_an_error_is_of_pythons_kind_and_has_the_commands_message(data, keywords, kind):
    keywords = {**TINY, "max_update": 5, **keywords}
    with pytest.raises(kind) as raised:
        ferroseq.train(data, **keywords)
    assert type(raised.value) is kind

    def without_free_memory(message):
        return re.sub(r"(free|left|leaves) [\d.]+ .B", "", message)

    said = run_command("train", data, **keywords).stderr
    assert without_free_memory(said).endswith(without_free_memory(f"error: {raised.value}\n"))
