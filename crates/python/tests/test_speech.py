import shutil

import ferroseq
import numpy as np
import pytest
from safetensors.numpy import load_file
from support import FIXTURES, SONG, command

CLIP = "speech/clips/valid1.flac"


@pytest.fixture(autouse=True)
def speech(own_folder):
    shutil.copytree(FIXTURES / "speech", "speech")


def test_a_folder_of_clips_becomes_a_model():
    listed = ferroseq.speech.manifest("speech/clips", "data", audio_only=True, held_out=20)
    assert listed == "data/train.tsv: 5 clips\ndata/valid.tsv: 2 clips"
    ferroseq.speech.features("data", "mfcc", splits=["train", "valid"])
    assert np.load("mfcc/train_0_1.npy").shape[1] == 39
    for name, clusters in {"few": 3, "many": 6}.items():
        ferroseq.speech.kmeans("data", name, clusters=clusters, features="mfcc")
        ferroseq.speech.labels("data", name, name=name)
    run = ferroseq.train(
        "data",
        finetune_from_model="speech/hubert.pt",
        labels=["few", "many"],
        label_rate=100,
        loss_weights=[10],
        random_crop=True,
        pad_audio=False,
        fix_faults=True,
        max_tokens=20000,
        max_update=2,
        cpu=True,
    )
    settings = ferroseq.load(run.last, cpu=True).settings
    switches = [settings[name] for name in ["random_crop", "pad_audio", "fix_faults"]]
    assert settings["labels"] == ["few", "many"] and switches == [True, False, True]

    same = ferroseq.validate("data", run.last, max_tokens=20000, cpu=True)
    assert same["valid_loss"] == run.last.figures["valid_loss"]
    fewer = ferroseq.validate("data", run.last, max_tokens=20000, mask_length=2, cpu=True)
    assert fewer["valid_count_m_1"] != same["valid_count_m_1"]


def test_a_loaded_model_has_the_commands_features():
    model = ferroseq.load("speech/hubert.pt", cpu=True)
    keywords = {"audio": CLIP, "layer": 1, "frames": True}
    command("embed", path="speech/hubert.pt", out="x", cpu=True, **keywords)
    assert np.array_equal(model.embed(**keywords), load_file("x")["features"])
    assert model.embed(audio=CLIP).shape == (16,)
    for call, message in [
        (lambda: model.embed(), "either a song or a clip"),
        (lambda: model.embed(SONG), "holds a model of speech"),
        (lambda: model.translate("A dog."), "holds a model of speech"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
