"""A wheel that is built with CUDA, on the simulator."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ferroseq
import numpy as np
import pytest
from support import JOINED, SONG, TINY, assert_same_runs, command, lines_of, run_script

pytestmark = pytest.mark.skipif(
    "CUDASIM_TOOLKIT" not in os.environ, reason="needs a CUDA wheel and the CUDA simulator"
)

ON_THE_GPU = {name: value for name, value in TINY.items() if name != "cpu"}
SHORT = {**ON_THE_GPU, "max_update": 2, "disable_validation": True, "bf16": True}
PLACES = ["LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"]


def bare(**variables):
    """An environment in which only these variables lead to a library."""
    kept = {name: value for name, value in os.environ.items() if name not in PLACES}
    return {**kept, "HOME": os.getcwd(), "PATH": os.defpath, **variables}


def install(folder, *libraries):
    folder.mkdir(parents=True)
    for name in libraries:
        (folder / name).symlink_to(Path(os.environ["CUDA_HOME"]) / "lib64" / name)
    return str(folder)


def test_threads_share_a_model_on_the_gpu(checkpoint, musicbert):
    lines = lines_of("text/test.en")[:4]
    model = ferroseq.load(checkpoint, bf16=True)
    printed = command(
        "translate", checkpoint, text="\n".join(lines), bf16=True, buffer_size=1, beam=2
    )
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda line: model.translate(line, beam=2), lines))
    assert found == printed.splitlines()
    half, exact = (ferroseq.load(musicbert, **{flag: True}).embed(SONG) for flag in ["fp16", "cpu"])
    assert 0 < np.abs(half - exact).max() < 0.05


def test_two_gpus_train_as_under_the_command(monkeypatch):
    monkeypatch.setenv("CUDASIM_DEVICES", "2")
    keywords = {**SHORT, "distributed_world_size": 2}
    done = run_script(f"ferroseq.train(JOINED, **{keywords!r})")
    assert "on the GPU in bf16, on each of 2 ranks" in done.stderr
    command("train", JOINED, **keywords, save_dir="expected")
    assert_same_runs("checkpoints", "expected")


@pytest.mark.skipif("MOCK_ROCM" not in os.environ, reason="needs the mock of ROCm; see .ci/amd")
def test_two_amd_cards_train_as_under_the_command(monkeypatch):
    mock = os.environ["MOCK_ROCM"]
    monkeypatch.delenv("LD_LIBRARY_PATH")
    monkeypatch.setenv("ROCM_PATH", mock)
    monkeypatch.setenv("LD_PRELOAD", f"{mock}/lib/devices.so")
    monkeypatch.setenv("XDG_CACHE_HOME", os.getcwd())
    monkeypatch.setenv("CUDASIM_DEVICES", "2")
    keywords = {**SHORT, "distributed_world_size": 2}
    done = run_script(f"ferroseq.train(JOINED, **{keywords!r})")
    assert "on the GPU in bf16, on each of 2 ranks" in done.stderr
    assert done.stderr.count("AMD support is experimental") == 1
    command("train", JOINED, **keywords, save_dir="expected")
    assert_same_runs("checkpoints", "expected")


def test_without_a_driver_it_imports_and_the_cpu_computes():
    done = run_script(f"ferroseq.train(JOINED, **{ON_THE_GPU!r}, max_update=2)", env=bare())
    assert "no NVIDIA driver, so the CPU computes" in done.stderr
    command("train", JOINED, **TINY, max_update=2, save_dir="expected")
    assert_same_runs("checkpoints", "expected")


def test_the_extras_libraries_are_found_beside_the_package():
    packages = Path("packages").resolve()
    shutil.copytree(Path(ferroseq.__file__).parent, packages / "ferroseq")
    driver = install(Path("driver").resolve(), "libcuda.so.1")
    environment = bare(LD_LIBRARY_PATH=driver, PYTHONPATH=str(packages))
    code = f"ferroseq.train(JOINED, **{SHORT!r})"
    with pytest.raises(AssertionError, match=r"RuntimeError: cuBLAS \(libcublas.so.13\) is not"):
        run_script(code, env=environment)
    install(packages / "nvidia/cu13/lib", "libcublas.so.13", "libcublasLt.so.13")
    assert "on the GPU in bf16" in run_script(code, env=environment).stderr


def test_the_module_links_none_of_nvidias_libraries():
    linked = subprocess.check_output(["ldd", ferroseq._native.__file__], text=True)
    assert "libc.so" in linked and "libcu" not in linked and "nccl" not in linked
