"""Runs MusicBERT's exports in Transformers, beside ferroseq and the original code's outputs.

python .ci/musicbert_exports.py FERROSEQ DATA_FOLDER
"""

import json
import re
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from running import DATA, ROOT, ferroseq, read_lines, run_checks, write_lines
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

REFERENCE = DATA.parent / "reference/musicbert"
PAD, MASK = 1, 1236
TINY = (
    "--arch musicbert_tiny --encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --held-out 20"
    " --no-epoch-checkpoints --log-format json"
)


def load(purpose: str, folder: str, **settings: object) -> transformers.PreTrainedModel:
    """Fails if a weight is missing, unless `settings` ask for a new head."""
    model, report = getattr(transformers, f"AutoModel{purpose}").from_pretrained(
        folder, trust_remote_code=True, output_loading_info=True, **settings
    )
    is_new = "classification_heads" if settings else "none"
    assert not [name for names in report.values() for name in names if is_new not in name], report
    return model


def assert_close(found: Tensor, wanted: Tensor, what: str, tolerance: float = 1e-4) -> None:
    assert found.shape == wanted.shape, (what, found.shape, wanted.shape)
    difference = (found - wanted).abs().max().item()
    print(f"{what}: within {difference:.1e}")
    assert difference < tolerance, what


@cache
def original() -> str:
    ferroseq(f"export {REFERENCE}/tiny.pt --format hf --out original")
    return "original"


@cache
def symbols() -> list[str]:
    entries = [line.split()[0] for line in read_lines(f"{REFERENCE}/dict.txt")]
    return ["<s>", "<pad>", "</s>", "<unk>", *entries, "<mask>"]


def reference_lines() -> list[Tensor]:
    ids = {symbol: id for id, symbol in enumerate(symbols())}
    lines = read_lines(f"{REFERENCE}/lines.txt")
    return [torch.tensor([ids[token] for token in line.split()]) for line in lines]


@cache
def songs() -> str:
    """Twenty songs of POP909, with a table that gives each a class and a number."""
    Path("songs").mkdir()
    with zipfile.ZipFile(DATA / "midi/pop909-001-800.zip") as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".mid"))[:20]
        for number, name in enumerate(names):
            Path(f"songs/{number}.mid").write_bytes(archive.read(name))
    rows = [f"{number}.mid,{'ab'[number % 2]},{1950 + 3 * number}" for number in range(20)]
    write_lines("songs.csv", ["file,label,year", *rows])
    return "songs"


def the_originals_states_come_out_alone_and_in_a_padded_batch() -> None:
    model = load("", original())
    lines = reference_lines()
    features = load_file(REFERENCE / "features.safetensors")
    wanted = torch.cat([features[f"notes.{index}"] for index in range(len(lines))])
    alone = [model(line[None]).last_hidden_state[0] for line in lines]
    assert_close(torch.cat(alone), wanted, "states of single lines")
    batch = pad_sequence(lines, batch_first=True, padding_value=PAD)
    for mask in [None, batch != PAD, batch[:, ::8] != PAD]:
        states = model(input_ids=batch, attention_mask=mask).last_hidden_state
        assert states.shape == (len(lines), batch.shape[1] // 8, 32)
        assert_close(states[batch[:, ::8] != PAD], wanted, "states of a padded batch")


def the_originals_heads_give_its_probabilities_loss_and_gradients() -> None:
    model = load("ForMaskedLM", original())
    stored = load_file(REFERENCE / "logprobs.safetensors")
    found, wanted = [], []
    for index, line in enumerate(reference_lines()):
        if MASK in line:
            found.append(model(line[None]).logits[0, line == MASK].log_softmax(-1))
            wanted.append(stored[f"logprobs.{index}"])
    assert_close(torch.cat(found), torch.cat(wanted), "log-probabilities")

    batch = load_file(REFERENCE / "batch.safetensors")
    source = batch["source"].long()
    with torch.enable_grad():
        loss = model(source, labels=batch["target"].long()).loss
        loss.backward()
    count = batch["sample_size"].item()
    assert abs(loss.item() - batch["loss"].item() / count) < 1e-5
    gradients = load_file(REFERENCE / "gradients.safetensors")
    weights = dict(model.named_parameters())
    assert weights.keys() == gradients.keys()
    ours = torch.cat([weights[name].grad.flatten() for name in gradients])
    theirs = torch.cat([gradient.flatten() for gradient in gradients.values()])
    assert_close(ours, theirs / count, "gradients", 1e-5)

    classifier = load("ForSequenceClassification", original(), num_labels=5)
    head = load_file(REFERENCE / "head.safetensors")
    logits = head.pop("logits")
    values = {".".join(name.split(".")[-2:]): value for name, value in head.items()}
    classifier.classification_heads.sentence_classification_head.load_state_dict(values)
    assert_close(classifier(source).logits, logits, "a classification head")


def heads_of_songs_give_what_classify_gives() -> None:
    line = reference_lines()[0]
    write_lines("line.txt", [" ".join(symbols()[id] for id in line)])
    tasks = {
        "single": "--label-column label --hide-fields velocity",
        "multiple": "--label-column label --task sentence_prediction_multilabel",
        "probe": "--label-column label --linear-probe --activation-fn gelu_accurate",
        "regression": "--label-column year --regression-target --activation-fn relu",
    }
    for name, flags in tasks.items():
        places = f"--labels songs.csv --save-dir {name}"
        ferroseq(f"train {songs()} {TINY} {flags} {places} --structured-init --max-update 8")
        checkpoint = f"{name}/checkpoint_last.safetensors"
        ferroseq(f"export {checkpoint} --format hf --out {name}/hf")
        model = load("ForSequenceClassification", f"{name}/hf")
        logits = model(line[None]).logits[0]
        answer = json.loads(ferroseq(f"classify --path {checkpoint} --tokens line.txt --json"))
        by_name = answer["values" if name == "regression" else "probabilities"]
        ours = torch.tensor([by_name[model.config.id2label[id]] for id in range(len(logits))])
        if name == "regression":
            assert_close(logits / ours, torch.ones(1), name, 1e-6)
        else:
            assert_close(logits.sigmoid() if name == "multiple" else logits.softmax(0), ours, name)


@cache
def note_model() -> str:
    """Leaves the folders `melody` and `arrays`, as the manual's commands do."""
    flags = "--note-labels track-name --hide-fields velocity,instrument --tokens-per-sample 1040"
    ferroseq(f"train {songs()} {TINY} {flags} --structured-init --max-update 100 --save-dir notes")
    checkpoint = "notes/checkpoint_last.safetensors"
    ferroseq(f"export {checkpoint} --format hf --out melody")
    ferroseq(f"midi encode {songs()} --arrays-for {checkpoint} --out arrays")
    return checkpoint


def the_manuals_example_labels_notes_as_classify_does() -> None:
    checkpoint = note_model()
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/musicbert.md").read_text(), re.S)
    names: dict[str, Any] = {}
    exec(example, names)
    arrays, labels = names["arrays"], names["model"].config.id2label
    # `classify` gives notes that look alike their mean, so only the others are compared.
    octuples = arrays["input_ids"].unflatten(1, (-1, 8))
    twins = [(octuples == octuples.roll(step, 1)).all(2) for step in [-1, 1]]
    is_compared = arrays["owned"].bool() & ~twins[0] & ~twins[1]
    columns = [arrays[key][is_compared].tolist() for key in ["song", "track", "onset", "pitch"]]

    files = names["files"]
    output = ferroseq(f"classify --path {checkpoint} {' '.join(files.values())} --json")
    answers: dict[tuple[Any, ...], list[list[float]]] = {}
    for note in map(json.loads, output.splitlines()):
        place = tuple(note[key] for key in ["file", "track", "onset", "pitch"])
        values = [note["probabilities"][label] for label in labels.values()]
        answers.setdefault(place, []).append(values)
    assert sum(map(len, answers.values())) == arrays["owned"].sum() and len(columns[0]) > 1000
    found = names["logits"][is_compared].softmax(-1)
    ours = [answers[(files[f"file.{song}"], *place)] for song, *place in zip(*columns, strict=True)]
    is_single = torch.tensor([len(values) == 1 for values in ours])
    wanted = torch.tensor([values[0] for values in ours])
    assert_close(found[is_single], wanted[is_single], "notes' probabilities")


def a_model_is_trained_there_and_comes_back() -> None:
    note_model()
    arrays = load_file("arrays/midi_train.safetensors")
    inputs = {key: arrays[key][:8] for key in ["input_ids", "attention_mask"]}
    pitches = arrays["pitch"][:8]
    labels = (pitches > 60).long().masked_fill(pitches < 0, -100)
    model = load("ForTokenClassification", original(), id2label={0: "low", 1: "high"})
    optimizer = torch.optim.Adam(model.train().parameters(), 0.003)
    with torch.enable_grad():
        for _ in range(60):
            optimizer.zero_grad()
            model(**inputs, labels=labels).loss.backward()
            optimizer.step()
    model.save_pretrained("trained")
    assert load("ForTokenClassification", "trained")(**inputs, labels=labels).loss < 0.1

    table = ferroseq(f"classify --path trained {songs()}/0.mid").splitlines()[1:]
    rows = [line.split("\t") for line in table]
    right = sum((int(pitch) > 60) == (label == "high") for *_, pitch, label, _ in rows)
    assert right > 0.9 * len(rows), (right, len(rows))


def the_pt_has_the_originals_weights_and_only_args() -> None:
    ferroseq(f"export {original()} --format fairseq --out again.pt")
    state = torch.load("again.pt", weights_only=False)
    # The original's fairseq builds its own `cfg` from `args`, and fails on a plain one.
    assert "cfg" not in state and (state["args"].arch, state["args"].task) == (
        "musicbert_tiny",
        "masked_lm",
    )
    wanted = torch.load(REFERENCE / "tiny.pt", weights_only=False)["model"]
    assert state["model"].keys() == wanted.keys()
    assert all(torch.equal(state["model"][name], wanted[name]) for name in wanted)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.manual_seed(1)
    run_checks(
        the_originals_states_come_out_alone_and_in_a_padded_batch,
        the_originals_heads_give_its_probabilities_loss_and_gradients,
        heads_of_songs_give_what_classify_gives,
        the_manuals_example_labels_notes_as_classify_does,
        a_model_is_trained_there_and_comes_back,
        the_pt_has_the_originals_weights_and_only_args,
    )
