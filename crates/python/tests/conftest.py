import gzip

import pytest
from support import JOINED, RELEASE, TINY, command


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A translation model whose output depends on its input."""
    folder = tmp_path_factory.mktemp("run")
    command("train", JOINED, **TINY, max_epoch=30, save_dir=folder)
    return folder / "checkpoint_last.safetensors"


def unpacked(tmp_path_factory, run):
    path = tmp_path_factory.mktemp(run) / "model.safetensors"
    packed = RELEASE / f"runs/{run}/checkpoint_last.safetensors.gz"
    path.write_bytes(gzip.decompress(packed.read_bytes()))
    return path


@pytest.fixture(scope="session")
def musicbert(tmp_path_factory):
    return unpacked(tmp_path_factory, "masked_lm")


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return unpacked(tmp_path_factory, "sentence_prediction")
