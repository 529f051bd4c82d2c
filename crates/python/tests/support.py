"""What the tests share. They run against the installed package, each in a folder of its own."""

import json
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[3]
FIXTURES = ROOT / "tests/fixtures"
RELEASE = FIXTURES / "release-0.1/files"
JOINED = FIXTURES / "joined"
SONGS = RELEASE / "songs"
SONG = SONGS / "waltz/0.mid"
NLLB = FIXTURES / "pretrained/nllb"
COMMAND = Path(sysconfig.get_path("scripts")) / "ferroseq"

TINY = {
    "arch": "transformer_tiny",
    "encoder_embed_dim": 16,
    "encoder_ffn_embed_dim": 24,
    "share_all_embeddings": True,
    "dropout": 0.1,
    "optimizer": "adam",
    "lr": 0.01,
    "max_tokens": 300,
    "log_interval": 1,
    "no_epoch_checkpoints": True,
    "cpu": True,
}


def flags(keywords):
    """The command's flags for keywords with plain values."""
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in keywords.items()
    ]


def run_command(*words, text="", **keywords):
    line = [COMMAND, *map(str, words), *flags(keywords)]
    return subprocess.run(line, input=text, capture_output=True, encoding="utf-8")


def command(*words, text="", **keywords):
    """What the command prints."""
    done = run_command(*words, text=text, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


def script(code):
    """The command line of another Python that runs `code`, and has ferroseq and the data."""
    start = f"import ferroseq, os, signal, sys\nJOINED = {str(JOINED)!r}\nTINY = {TINY!r}\n"
    # A job in the background of a shell starts with Ctrl-C ignored.
    start += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    return [sys.executable, "-u", "-c", start + textwrap.dedent(code)]


def run_script(code, **options):
    done = subprocess.run(script(code), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done


def lines_of(name):
    return (FIXTURES / name).read_text(encoding="utf-8").splitlines()


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_same_tensors(first, second):
    first, second = load_file(first), load_file(second)
    assert first and first.keys() == second.keys()
    for name, tensor in first.items():
        np.testing.assert_array_equal(tensor, second[name], name)


def assert_same_runs(first, second):
    """The weights and the optimiser's state, bit for bit."""
    assert_same_tensors(*(f"{run}/checkpoint_last.safetensors" for run in [first, second]))
