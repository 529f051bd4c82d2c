"""Compares HuBERT with fairseq's and Transformers', on spoken digits. Run it with fairseq's Python:

python .ci/speech.py FERROSEQ DATA_FOLDER

The checks whose names start with `slow` run only when that is asked for.
"""

import io
import json
import logging
import os
import random
import sys
import warnings
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from running import DATA, fairseq, ferroseq, run_checks
from safetensors.torch import load_file

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
logging.disable(logging.INFO)
warnings.simplefilter("ignore")
torch.set_grad_enabled(False)

TRAIN = (
    'train data --task hubert_pretraining --arch hubert --criterion hubert --labels ["km"] --cpu'
    " --label-dir data --label-rate 100 --sample-rate 8000 --random-crop --num-workers 0"
    " --conv-feature-layers [(32,10,5)]+[(32,3,2)]*3+[(24,2,2)]*2 --conv-pos 16 --conv-pos-groups 4"
    " --encoder-layers 3 --encoder-embed-dim 48 --encoder-ffn-embed-dim 64"
    " --encoder-attention-heads 4 --final-dim 16 --dropout 0 --attention-dropout 0"
    " --optimizer adam --adam-betas (0.9,0.98) --adam-eps 1e-6 --weight-decay 0.01 --lr 0.003"
    " --lr-scheduler polynomial_decay --total-num-update 40 --warmup-updates 5 --clip-norm 10"
    " --max-tokens 100000 --max-sample-size 24000 --min-sample-size 5000 --loss-weights [10]"
    " --validate-interval-updates 4 --log-format json --log-interval 1"
)
BASE = "--mask-prob 0.8 --feature-grad-mult 0.1 --encoder-layerdrop 0.3 --untie-final-proj"
LARGE = (
    '--labels ["km","few"] --pad-audio --normalize --extractor-mode layer_norm --conv-bias'
    " --layer-norm-first --untie-final-proj --pred-nomask-weight 0.5 --update-freq 2"
    " --mask-channel-prob 0.2 --mask-channel-length 4"
)
TIMES = {"wps", "ups", "wall", "train_wall", "gb_free"}


@cache
def data() -> None:
    """Clips of one to eight digits, as FLAC and as WAV, with two sets of labels."""
    draws = random.Random(1)
    os.mkdir("clips")
    with zipfile.ZipFile(DATA / "speech/fsdd.zip") as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".flac"))
        for clip in range(60):
            chosen = draws.sample(names, draws.randint(1, 8))
            digits = [soundfile.read(io.BytesIO(archive.read(name)))[0] for name in chosen]
            ending = "wav" if clip % 3 else "flac"
            sound = np.concatenate(digits)
            # Some have one size, which leaves their order to the seed.
            sound = sound if clip % 2 else sound[:12_000]
            soundfile.write(f"clips/{clip}.{ending}", sound, 8000)
    ferroseq("speech manifest clips --out data --held-out 20")
    for name, clusters in {"km": 20, "few": 5}.items():
        ferroseq(f"speech kmeans data --clusters {clusters} --starts 2 --out {name}.safetensors")
        ferroseq(f"speech labels data --kmeans {name}.safetensors --name {name}")


@cache
def begun(flags: str) -> str:
    """The file of a run that fairseq has begun."""
    data()
    folder = f"begun-{abs(hash(flags))}"
    fairseq(f"{TRAIN} {flags} --max-update 3 --save-dir {folder}")
    return f"{folder}/checkpoint_last.pt"


def records(output: str) -> list[dict[str, Any]]:
    lines = [line for line in output.splitlines() if 'loss": ' in line]
    return [json.loads(line[line.index("{") :]) for line in lines]


def compare_training(flags: str) -> None:
    line = f"{TRAIN} {flags} --max-update 15 --no-save --restore-file {begun(flags)}"
    own, original = records(ferroseq(line)), records(fairseq(line))
    assert sum("loss" in record for record in own) == 12
    assert sum("valid_loss" in record for record in own) >= 3
    largest = 0.0
    for ours, theirs in zip(own, original, strict=True):
        keys = [
            key for key in theirs if key.removeprefix("train_").removeprefix("valid_") not in TIMES
        ]
        assert set(keys) <= set(ours), (ours, theirs)
        for key in keys:
            gap = abs(float(ours[key]) - float(theirs[key]))
            if key.endswith("ppl"):
                gap /= float(theirs[key])
            assert gap <= 0.002, (key, ours, theirs)
            largest = max(largest, gap)
    print(f"{len(own)} records differ by at most {largest:.4f}")


def training_logs_fairseqs_numbers() -> None:
    compare_training(BASE)


def slow_so_does_a_large_models_with_padding_and_two_sets_of_labels() -> None:
    compare_training(LARGE)


def slow_so_do_spans_of_other_lengths() -> None:
    for spans in ["uniform --mask-other 2", "normal --mask-other 3", "poisson --skip-nomask"]:
        compare_training(f"--mask-length 5 --mask-selection {spans}")


def embedded(path: str, layer: int | None) -> torch.Tensor:
    flags = "" if layer is None else f"--layer {layer}"
    ferroseq(f"embed --cpu --path {path} --audio clips/7.wav {flags} --frames --out x.safetensors")
    return load_file("x.safetensors")["features"]


def assert_close(found: torch.Tensor, wanted: torch.Tensor, what: object) -> None:
    assert found.shape == wanted.shape, (what, found.shape, wanted.shape)
    assert (found - wanted).abs().max() < 1e-4, (what, (found - wanted).abs().max())


def compare_features(flags: str) -> None:
    from fairseq.checkpoint_utils import load_model_ensemble_and_task
    from transformers import AutoFeatureExtractor, HubertModel

    ferroseq(
        f"{TRAIN} {flags} --max-update 5 --restore-file {begun(flags)} --save-dir {len(flags)}"
    )
    own = f"{len(flags)}/checkpoint_last.safetensors"
    ferroseq(f"export {own} --format fairseq --out exported.pt")
    samples = soundfile.read("clips/7.wav", dtype="float32")[0]
    for theirs, ours in [(begun(flags), begun(flags)), ("exported.pt", own)]:
        (model,), _, task = load_model_ensemble_and_task([theirs])
        sound = torch.from_numpy(samples)[None]
        if task.cfg.normalize:
            sound = torch.nn.functional.layer_norm(sound, sound.shape)
        for layer in [1, 3, None]:
            wanted = model.eval().extract_features(sound, output_layer=layer)[0][0]
            assert_close(embedded(ours, layer), wanted, (theirs, layer))

    folder = f"hf-{len(flags)}"
    ferroseq(f"export {own} --format hf --out {folder}")
    model, report = HubertModel.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    extractor = AutoFeatureExtractor.from_pretrained(folder)
    assert (extractor.sampling_rate, extractor.do_normalize) == (8000, task.cfg.normalize)
    # The extractor itself adds 1e-7 to the variance, where fairseq adds 1e-5.
    output = model.eval()(sound, output_hidden_states=True)
    assert_close(embedded(own, None), output.last_hidden_state[0], folder)
    assert_close(embedded(own, 2), output.hidden_states[2][0], folder)


def features_are_those_of_fairseq_and_of_the_exports() -> None:
    compare_features(BASE)


def slow_so_are_a_large_models() -> None:
    compare_features(LARGE)


def slow_fairseq_validates_and_trains_an_export() -> None:
    ferroseq(f"export {begun(BASE)} --format fairseq --out again.pt")
    line = f"{TRAIN} {BASE} --max-update 2 --no-save --finetune-from-model again.pt"
    for ours, theirs in zip(records(ferroseq(line)), records(fairseq(line)), strict=True):
        key = next(key for key in ["loss", "valid_loss", "train_loss"] if key in theirs)
        assert abs(float(ours[key]) - float(theirs[key])) <= 0.002, (ours, theirs)


def slow_stored_features_are_numpys_and_give_the_same_labels() -> None:
    data()
    for shard in range(2):
        ferroseq(f"speech features data --out mfcc --num-shards 2 --shard-id {shard}")
    lengths = [int(line) for line in Path("mfcc/train_1_2.len").read_text().split()]
    assert np.load("mfcc/train_1_2.npy").shape == (sum(lengths), 39)
    frames = np.concatenate([np.load(f"mfcc/train_{shard}_2.npy") for shard in range(2)])
    centres = load_file("km.safetensors")["centres"].numpy().astype(np.float64)
    distances = ((frames[:, None] - centres[None]) ** 2).sum(2)
    labels = np.array(Path("data/train.km").read_text().split(), int)
    own = distances[np.arange(len(labels)), labels]
    assert (own - distances.min(1)).max() < 0.01

    from scipy.cluster.vq import kmeans2

    lloyds, _ = kmeans2(frames.astype(np.float64), 20, iter=100, minit="++", seed=0)
    converged = ((frames[:, None] - lloyds[None]) ** 2).sum(2).min(1).mean()
    print(f"mean squared distance {own.mean():.1f}; SciPy's k-means has {converged:.1f}")
    assert own.mean() < 1.03 * converged


if __name__ == "__main__":
    CHECKS = [
        training_logs_fairseqs_numbers,
        features_are_those_of_fairseq_and_of_the_exports,
        slow_so_does_a_large_models_with_padding_and_two_sets_of_labels,
        slow_so_do_spans_of_other_lengths,
        slow_so_are_a_large_models,
        slow_fairseq_validates_and_trains_an_export,
        slow_stored_features_are_numpys_and_give_the_same_labels,
    ]
    run_checks(*(check for check in CHECKS if sys.argv[3:] or "slow" not in check.__name__))
