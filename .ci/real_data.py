"""Compares ferroseq with real fairseq on Multi30k. Run it with fairseq's Python:

python .ci/real_data.py FERROSEQ DATA_FOLDER
"""

import filecmp
import json
import os
import re
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import torch
from fairseq import options
from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerModel
from fairseq.tasks.translation import TranslationTask
from running import ROOT, fairseq, ferroseq, run_checks
from safetensors import safe_open
from safetensors.torch import load_file

TRAIN = (
    "train mmap-ferroseq --arch transformer --encoder-layers 2 --decoder-layers 2"
    " --encoder-embed-dim 64 --encoder-ffn-embed-dim 128 --encoder-attention-heads 4"
    " --decoder-attention-heads 4 --share-all-embeddings --dropout 0 --optimizer adam"
    " --adam-betas (0.9,0.98) --lr 0.004 --lr-scheduler inverse_sqrt --warmup-updates 60"
    " --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --max-tokens 2048"
    " --log-format json --log-interval 1"
)

BOTH: dict[str, Callable[[str], str]] = {"ferroseq": ferroseq, "fairseq": fairseq}


def preprocess_writes_the_same_bytes() -> None:
    splits = "--trainpref text/train --validpref text/valid --testpref text/test"
    layouts = {"mmap": "--joined-dictionary", "lazy": "--thresholdsrc 3 --nwordstgt 5000"}
    for layout, flags in layouts.items():
        for name, program in BOTH.items():
            where = f"--dataset-impl {layout} --destdir {layout}-{name}"
            program(f"preprocess -s en -t de {splits} {flags} {where} --workers 2")
        names = sorted(set(os.listdir(f"{layout}-fairseq")) - {"preprocess.log"})
        same, _, _ = filecmp.cmpfiles(f"{layout}-fairseq", f"{layout}-ferroseq", names, False)
        assert len(names) == 14 and same == names, (layout, same)


def training_logs_the_same_numbers_across_an_epoch_boundary() -> None:
    # An epoch has 235 updates. fairseq would take a minute to get near its end.
    ferroseq(f"{TRAIN} --max-update 220 --save-dir quick")
    ferroseq("export quick/checkpoint_last.safetensors --format fairseq --out quick.pt")
    fairseq(f"{TRAIN} --max-update 10 --finetune-from-model quick.pt --save-dir begun")
    state = torch.load("begun/checkpoint_last.pt", weights_only=False)
    state["optimizer_history"][-1]["num_updates"] = 220
    state["extra_state"]["train_iterator"]["iterations_in_epoch"] = 220
    torch.save(state, "begun/checkpoint_last.pt")
    logs = []
    for program in BOTH.values():
        output = program(
            f"{TRAIN} --max-update 250 --no-save --restore-file begun/checkpoint_last.pt"
        )
        logs.append([json.loads(x[x.index("{") :]) for x in output.splitlines() if '"loss"' in x])
    assert len(logs[0]) == 30 and {record["epoch"] for record in logs[0]} == {1, 2}
    for ours, theirs in zip(*logs, strict=True):
        for key in ("epoch", "update", "num_updates", "lr", "wpb", "bsz"):
            assert ours[key] == theirs[key], (key, ours, theirs)
        for key in ("loss", "nll_loss", "gnorm"):
            assert abs(float(ours[key]) - float(theirs[key])) < 0.0015, (key, ours, theirs)


def the_average_of_the_weights_and_rdrop_are_fairseqs() -> None:
    rdrop = "--criterion label_smoothed_cross_entropy_with_rdrop --rdrop-alpha 5"
    # fairseq moves a tied weight's average once for each of its names.
    untied = TRAIN.replace("--share-all-embeddings", "")
    line = f"{untied} {rdrop} --store-ema --ema-decay 0.8 --ema-start-update 2 --max-tokens 512"
    fairseq(f"{line} --max-update 4 --max-valid-steps 1 --save-dir averaged")
    line += " --max-update 8 --max-valid-steps 1 --restore-file averaged/checkpoint_last.pt"
    losses = []
    for name, program in BOTH.items():
        output = program(f"{line} --save-dir averaged-{name}")
        losses.append(
            [float(x) for x in re.findall(r'"(?:valid_)?(?:nll_)?loss": "(.*?)"', output)]
        )
        ferroseq(f"export averaged-{name}/checkpoint_last.pt --use-ema --out {name}.safetensors")
    assert len(losses[0]) == 10
    assert all(abs(a - b) < 0.0015 for a, b in zip(*losses, strict=True)), losses
    ours, theirs = (load_file(f"{name}.safetensors") for name in BOTH)
    stored = torch.load("averaged-fairseq/checkpoint_last.pt", weights_only=False)
    for name in (name for name in ours if name.endswith(".weight")):
        assert theirs[name].equal(stored["extra_state"]["ema"][name]), name
        lag = (theirs[name] - stored["model"][name]).norm()
        assert (ours[name] - theirs[name]).norm() < 0.01 * lag, name


def search_finds_the_same_translations() -> None:
    line = "generate mmap-ferroseq --path begun/checkpoint_last.pt --remove-bpe --max-len-b 30"
    outputs = [program(line).splitlines() for program in BOTH.values()]
    # PyTorch's sort is unstable, so a batch's sources of one length may come in any order.
    ours, theirs = (sorted(x.split("\t") for x in lines if x[:2] == "H-") for lines in outputs)
    assert len(ours) == 1000
    for (number, score, text), wanted in zip(ours, theirs, strict=True):
        assert [number, text] == wanted[::2] and abs(float(score) - float(wanted[1])) < 1e-4, wanted
    assert outputs[0][-1] == outputs[1][-1], "the BLEU lines differ"


def an_export_loads_into_fairseqs_model() -> None:
    ferroseq(f"{TRAIN} --max-update 2 --encoder-normalize-before --encoder-learned-pos")
    ferroseq("export checkpoints/checkpoint_last.pt --format safetensors --out model.safetensors")
    with safe_open("model.safetensors", "pt") as file:
        metadata = file.metadata()
    Path("dict.txt").write_text(metadata["dictionary.source"], encoding="utf-8")
    settings, dictionary = Namespace(**json.loads(metadata["config"])), Dictionary.load("dict.txt")
    model = TransformerModel.build_model(settings, TranslationTask(settings, *[dictionary] * 2))
    model.load_state_dict(load_file("model.safetensors"), strict=True)
    assert model.encoder.layer_norm is not None


def validation_logs_the_same_bleu() -> None:
    flags = (
        '--eval-bleu --eval-bleu-args {"beam":2,"max_len_a":1.2,"max_len_b":10}'
        " --eval-bleu-detok moses --eval-bleu-remove-bpe --best-checkpoint-metric bleu"
        " --maximize-best-checkpoint-metric --reset-meters --restore-file begun/checkpoint_last.pt"
    )
    outputs = [program(f"{TRAIN} --max-update 221 --no-save {flags}") for program in BOTH.values()]
    ours, theirs = (re.findall(r'"valid_bleu": "([0-9.]+)"', output) for output in outputs)
    assert ours == theirs and float(ours[0]) > 1, (ours, theirs)


def the_table_of_flags_has_all_of_fairseqs() -> None:
    rows = [line.split("|")[1:-1] for line in (ROOT / "docs/flags.md").read_text().splitlines()]
    table = {row[0].strip(" `"): row for row in rows if row}
    choices = "--task translation --criterion label_smoothed_cross_entropy --optimizer adam"
    parsers = {
        " preprocess ": (options.get_preprocessing_parser(), ""),
        " train ": (options.get_training_parser(), f"x --arch transformer {choices}"),
        " validate ": (options.get_validation_parser(), "x --task translation"),
        " generate ": (options.get_generation_parser(), "x"),
        " interactive ": (options.get_interactive_generation_parser(), "x"),
    }
    missing = []
    for command, (parser, line) in parsers.items():
        if line:
            options.parse_args_and_arch(parser, line.split())
        flags = [f for f in parser._option_string_actions if f[:2] == "--" and f != "--help"]
        column = table["Flag"].index(command)
        missing += [command + f for f in flags if f not in table or not table[f][column].strip()]
    assert not missing, missing


if __name__ == "__main__":
    run_checks(
        preprocess_writes_the_same_bytes,
        training_logs_the_same_numbers_across_an_epoch_boundary,
        the_average_of_the_weights_and_rdrop_are_fairseqs,
        search_finds_the_same_translations,
        validation_logs_the_same_bleu,
        an_export_loads_into_fairseqs_model,
        the_table_of_flags_has_all_of_fairseqs,
    )
