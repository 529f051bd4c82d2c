"""MIDI files and MusicBERT."""

import shutil
from pathlib import Path

import ferroseq
import numpy as np
import pytest
from safetensors.numpy import load_file
from support import FIXTURES, RELEASE, SONG, SONGS, assert_same_tensors, command, json_lines

NOTES_MODEL = FIXTURES / "format/v2-notes.safetensors"


def test_a_song_becomes_octuples_and_comes_back():
    printed = command("midi", "tokens", SONG)
    notes = ferroseq.midi.tokens(SONG)
    assert notes.tolist() == [list(map(int, line.split())) for line in printed.splitlines()]
    Path("notes.txt").write_text(printed)
    command("midi", "decode", "notes.txt", out="expected.mid")
    for source in [notes, notes.tolist(), Path("notes.txt")]:
        assert (
            ferroseq.midi.decode(source, "a.mid").read_bytes() == Path("expected.mid").read_bytes()
        )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0] * 8, [0] * 7], "note 1: expected eight whole numbers"),
        ([[0, 0, 0, -1, 0, 0, 0, 0]], "note 0: expected eight whole numbers"),
        (np.full((1, 8), 0.5), "note 0: expected eight whole numbers"),
        ([[0, 0, 0, 999, 0, 0, 0, 0]], "note 0: the pitch is 999"),
        ([], "no notes"),
    ],
)
def test_rows_that_are_no_notes_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        ferroseq.midi.decode(rows, "a.mid")
    assert not Path("a.mid").exists()


def test_a_collection_is_encoded_as_by_the_command():
    summary = ferroseq.midi.encode([SONGS / "waltz", SONGS / "march"], "out", held_out=20)
    Path("out").rename("ours")
    printed = command("midi", "encode", SONGS / "waltz", SONGS / "march", out="out", held_out=20)
    assert summary + "\n" == printed
    assert Path("ours/midi_train.txt").read_text() == Path("out/midi_train.txt").read_text()


@pytest.mark.parametrize(
    ("keywords", "tensor"),
    [({}, "notes.0"), ({"pool": "bar", "layer": 0}, "bars.0"), ({"pool": "song"}, "song.0")],
)
def test_vectors_are_the_commands(musicbert, keywords, tensor):
    for path in [musicbert, NOTES_MODEL]:
        command("embed", SONG, path=path, out="expected.safetensors", **keywords)
        expected = load_file("expected.safetensors")[tensor]
        model = ferroseq.load(path)
        for song in [SONG, str(SONG), ferroseq.midi.tokens(SONG)]:
            np.testing.assert_array_equal(model.embed(song, **keywords), expected, strict=True)
        written = ferroseq.embed(SONG, path=path, out="ours.safetensors", **keywords)
        assert_same_tensors(written, "expected.safetensors")


def test_a_song_that_cannot_be_embedded_is_named(musicbert):
    model = ferroseq.load(musicbert)
    with pytest.raises(FileNotFoundError, match="missing.mid"):
        model.embed("missing.mid")
    with pytest.raises(ValueError, match="labels.csv"):
        model.embed(RELEASE / "labels.csv")
    with pytest.raises(ValueError, match="--layer"):
        model.embed(SONG, layer=9)
    with pytest.raises(ValueError, match="is in an earlier bar"):
        model.embed(ferroseq.midi.tokens(SONG)[::-1])


def test_labels_are_the_commands(classifier):
    for path in [classifier, NOTES_MODEL]:
        expected = json_lines(command("classify", SONGS, path=path, json=True))
        assert len(expected) >= 12
        assert ferroseq.classify(SONGS, path=path) == expected
        assert ferroseq.load(path).classify(SONGS) == expected
    command("classify", SONG, path=NOTES_MODEL, out="expected.mid")
    assert ferroseq.load(NOTES_MODEL).classify(SONG, out="parts.mid") == []
    assert Path("parts.mid").read_bytes() == Path("expected.mid").read_bytes()


def test_masks_and_bars_are_filled_as_by_the_command(musicbert):
    tokens = RELEASE / "masked.txt"
    expected = json_lines(command("fill", path=musicbert, tokens=tokens, json=True))
    assert expected and ferroseq.fill(path=musicbert, tokens=tokens) == expected

    command("fill", SONG, path=musicbert, bars="1-2", fields="pitch,velocity", takes=2, out="a.mid")
    model = ferroseq.load(musicbert)
    takes = model.fill(SONG, bars=range(1, 3), fields=["pitch", "velocity"], takes=2, out="b.mid")
    assert [take["file"] for take in takes] == ["b-1.mid", "b-2.mid"]
    assert Path("b-2.mid").read_bytes() == Path("a-2.mid").read_bytes()
    bars = ferroseq.midi.tokens(SONG)[:, 0]
    assert 0 < takes[0]["changed"] <= takes[0]["notes"] == np.isin(bars, [1, 2]).sum()


def test_an_input_is_not_written_over(musicbert):
    shutil.copy(SONG, "song.mid")
    model = ferroseq.load(shutil.copy(musicbert, "model.safetensors"))
    for out in ["song.mid", "model.safetensors"]:
        with pytest.raises(ValueError, match=out):
            model.fill("song.mid", bars=1, out=out)
    with pytest.raises(ValueError, match="model.safetensors"):
        ferroseq.midi.decode(ferroseq.midi.tokens(SONG), "model.safetensors")
    assert Path("song.mid").read_bytes() == SONG.read_bytes()
    assert Path("model.safetensors").read_bytes() == musicbert.read_bytes()
