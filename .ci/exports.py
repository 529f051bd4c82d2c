"""Runs ferroseq's exports in Transformers, fairseq and CTranslate2, and its events in TensorBoard.

python .ci/exports.py FERROSEQ DATA_FOLDER
"""

import json
import math
import re
from functools import cache
from pathlib import Path

import ctranslate2
import pythainlp
import torch
import transformers
from running import fairseq, ferroseq, filtered, peer, read_lines, run_checks, write_lines
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

TRAIN = (
    "--arch transformer_tiny --optimizer adam --lr 0.005 --lr-scheduler inverse_sqrt"
    " --warmup-updates 50 --criterion label_smoothed_cross_entropy --label-smoothing 0.1"
    " --max-tokens 1500 --no-epoch-checkpoints --log-format json --log-interval 5"
)
PRE = "--encoder-normalize-before --decoder-normalize-before"
LEARNED = "--encoder-learned-pos --decoder-learned-pos"
DATA = {
    "spm": "--bpe sentencepiece --vocab-size 1000 --joined-dictionary",
    "moses": "--tokenizer moses --bpe subword_nmt --vocab-size 1000",
    "large-source": "--bpe sentencepiece --vocab-size 1000 --nwordstgt 900",
}
# The class, the data, the updates and the flags. The first two learn enough to form sentences.
MODELS = {
    "post": ("FSMT", "moses", 300, "--share-decoder-input-output-embed"),
    "pre": ("M2M100", "spm", 300, f"{PRE} --share-all-embeddings --activation-fn gelu"),
    "tied": ("FSMT", "spm", 20, f"{LEARNED} --share-all-embeddings --activation-fn gelu_accurate"),
    "untied": ("M2M100", "moses", 20, f"{PRE} --no-scale-embedding"),
    "bart": ("Bart", "moses", 20, "--layernorm-embedding --decoder-learned-pos"),
    "mbart": ("MBart", "spm", 20, f"{PRE} {LEARNED} --layernorm-embedding --share-all-embeddings"),
    "pegasus": ("Pegasus", "large-source", 20, PRE),
}


@cache
def data(name: str) -> str:
    splits = "--trainpref text/train.raw --validpref text/valid.raw"
    ferroseq(f"preprocess -s en -t de {splits} {DATA[name]} --destdir {name}")
    return name


@cache
def train(name: str) -> str:
    """Returns the log."""
    _, corpus, updates, flags = MODELS[name]
    places = f"--save-dir {name} --tensorboard-logdir {name}/events"
    return ferroseq(f"train {data(corpus)} {TRAIN} {flags} --max-update {updates} {places}")


def checkpoint(name: str) -> str:
    train(name)
    return f"{name}/checkpoint_last.safetensors"


def sources() -> list[str]:
    lines = read_lines("text/test.raw.en")[:40]
    assert len(lines) == 40
    return lines


def greedy(name: str) -> list[tuple[list[str], list[str], list[float]]]:
    """Each source's tokens, its translation's, and their log-probabilities."""
    line = f"interactive --path {checkpoint(name)} --beam 1 --max-len-b 40"
    output = filtered(line, sources())
    fields = [[x.split("\t")[-1].split() for x in output if x[0] == kind] for kind in "SHP"]
    return [(s, h, [float(x) * math.log(2) for x in p]) for s, h, p in zip(*fields, strict=True)]


def largest_difference(found: list[float], wanted: list[float]) -> float:
    """Fails on lists that are empty or of different lengths, and on a value that is not finite."""
    differences = [abs(a - b) for a, b in zip(found, wanted, strict=True)]
    assert all(map(math.isfinite, differences)), (found, wanted)
    return max(differences)


def transformers_gives_our_probabilities_and_translations() -> None:
    for name, (kind, corpus, updates, _) in MODELS.items():
        ferroseq(f"export {checkpoint(name)} --format hf --out {name}/hf")
        model, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            f"{name}/hf", output_loading_info=True
        )
        assert type(model).__name__ == f"{kind}ForConditionalGeneration", (name, type(model))
        assert not any(report.values()), (name, report)
        tokenizer = transformers.AutoTokenizer.from_pretrained(f"{name}/hf")
        symbols = [line.split()[0] for line in read_lines(f"{corpus}/dict.de.txt")]
        ids = {symbol: id for id, symbol in enumerate(["<s>", "<pad>", "</s>", "<unk>", *symbols])}
        worst = 0.0
        for line, (_, tokens, scores) in zip(sources(), greedy(name), strict=True):
            target = torch.tensor([[2, *(ids[token] for token in tokens), 2]])
            inputs = tokenizer(line, return_tensors="pt")
            logits = model(**inputs, decoder_input_ids=target[:, :-1], use_cache=False).logits
            found = logits.log_softmax(-1)[0].gather(1, target[0, 1:, None])[:, 0]
            worst = max(worst, largest_difference(found.tolist(), scores))
        print(f"{name}, as {kind}: log-probabilities within {worst:.1e}")
        assert worst < 1e-4
        if updates > 100:
            inputs = tokenizer(sources(), return_tensors="pt", padding=True)
            output = model.generate(**inputs, num_beams=1, max_length=42)
            ours = filtered(f"translate {checkpoint(name)} --beam 1 --max-len-b 40", sources())
            theirs = tokenizer.batch_decode(output, skip_special_tokens=True)
            assert ours == theirs and len(set(ours)) > 10, (ours, theirs)


def the_manuals_fsmt_loss_is_ours() -> None:
    ferroseq(f"export {checkpoint('post')} --format hf --out post/hf")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("post/hf")
    tokenizer = transformers.AutoTokenizer.from_pretrained("post/hf")
    inputs = tokenizer(sources(), return_tensors="pt", padding=True)
    lines = read_lines("moses/dict.de.txt")
    ids = {line.split()[0]: id for id, line in enumerate(lines, start=4)}
    results = greedy("post")
    rows = [torch.tensor([ids.get(piece, 3) for piece in line] + [2]) for _, line, _ in results]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=1)
    previous = model.prepare_decoder_input_ids_from_labels(labels)
    loss = model(**inputs, decoder_input_ids=previous, labels=labels.masked_fill(labels == 1, -100))
    scores = [score for _, _, line in results for score in line]
    assert abs(loss.loss.item() + sum(scores) / len(scores)) < 1e-4, (loss.loss, scores)


def fairseq_and_ctranslate2_run_the_pt() -> None:
    for name in ["post", "pre"]:
        corpus = MODELS[name][1]
        ferroseq(f"export {checkpoint(name)} --format fairseq --out {name}.pt")
        line = f"validate {corpus} --task translation --max-tokens 2000 --log-format json --path"
        logs = [ferroseq(f"{line} {checkpoint(name)}"), fairseq(f"{line} {name}.pt")]
        ours, theirs = (re.findall(r'"valid_(?:nll_)?loss": "[0-9.]+"', log) for log in logs)
        assert ours == theirs and len(ours) == 2, (ours, theirs)

        places = f"--model_path {name}.pt --data_dir {corpus} --output_dir {name}/ct2"
        peer(f"ct2-fairseq-converter {places} --unsafe_deserialization")
        source, target, scores = zip(*greedy(name), strict=True)
        results = ctranslate2.Translator(f"{name}/ct2").score_batch(source, target)
        for result, wanted in zip(results, scores, strict=True):
            assert largest_difference(result.log_probs, wanted) <= 1e-4, name


def tensorboard_reads_the_events() -> None:
    records = [json.loads(line) for line in train("tied").splitlines()]
    for stage, prefix in [("train_inner", ""), ("train", "train_"), ("valid", "valid_")]:
        events = EventAccumulator(f"tied/events/{stage}").Reload().Scalars("loss")
        own = [record for record in records if f"{prefix}loss" in record]
        wanted = [(int(r[f"{prefix}num_updates"]), float(r[f"{prefix}loss"])) for r in own]
        assert own and [(event.step, round(event.value, 3)) for event in events] == wanted


def thai_goes_from_raw_files_to_a_score_in_four_commands() -> None:
    for language in ["th", "en"]:
        lines = read_lines(f"thai/tst2010-2013_th-en.{language}")
        parts = {"train": lines[:4000], "valid": lines[4000:4100], "test": lines[4100:]}
        for split, part in parts.items():
            write_lines(f"{split}.{language}", part)
    words = Path(pythainlp.__file__).parent / "corpus/words_th.txt"
    routes = {
        "spm-spm": "--bpe sentencepiece --vocab-size 2000",
        "newmm-moses": f"--tokenizer-src newmm --word-list {words} --tokenizer-tgt moses",
    }
    for name, flags in routes.items():
        splits = "--trainpref train --validpref valid"
        ferroseq(f"preprocess -s th -t en {splits} {flags} --destdir {name}")
        ferroseq(f"train {name} {TRAIN} --max-epoch 5 --save-dir {name}")
        output = filtered(f"translate {name}/checkpoint_best.safetensors", read_lines("test.th"))
        assert len(output) == 142 and not re.search("\u2581|&apos;| [.,]$", "\n".join(output))
        print(name, *filtered("score --ref test.en --sacrebleu", output))


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    run_checks(
        transformers_gives_our_probabilities_and_translations,
        the_manuals_fsmt_loss_is_ours,
        fairseq_and_ctranslate2_run_the_pt,
        tensorboard_reads_the_events,
        thai_goes_from_raw_files_to_a_score_in_four_commands,
    )
