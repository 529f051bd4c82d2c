"""Runs, their records and their results."""

import logging
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ferroseq
import pytest
from support import FIXTURES, JOINED, RELEASE, SONGS, TINY, assert_same_runs, command, json_lines

CLOCKS = ("wps", "ups", "wall")


def train(**keywords):
    return ferroseq.train(JOINED, **{**TINY, "max_update": 20, **keywords})


def unbroken(**keywords):
    command("train", JOINED, **{**TINY, "max_update": 20, **keywords}, save_dir="unbroken")
    return "unbroken"


def test_a_run_and_its_records_are_the_commands(capsys):
    records = []
    train(save_dir=Path("run"), on_record=records.append, log_format="json")
    printed = command("train", JOINED, **TINY, max_update=20, log_format="json")
    assert_same_runs("run", "checkpoints")
    shown = json_lines(capsys.readouterr().out)
    for record, line, own in zip(records, json_lines(printed), shown, strict=True):
        assert list(record) == list(line) == list(own)
        for key in (key for key in line if not key.endswith(CLOCKS)):
            assert record[key] == pytest.approx(float(line[key]), rel=1e-5)
    assert type(records[0]["num_updates"]) is type(records[0]["epoch"]) is int


def test_a_confusion_matrix_is_in_its_record(musicbert):
    records = []
    tiny = {"encoder_embed_dim": 4, "encoder_ffn_embed_dim": 8, "encoder_attention_heads": 1}
    command("embed", SONGS, path=musicbert, out="all.safetensors")
    notes = [line.split("\t") for line in Path("all.rows.tsv").read_text().splitlines()[1:]]
    rows = [f"{Path(row[2]).name},{row[5]},{row[6]},{int(row[6]) > 60}\n" for row in notes]
    Path("hands.csv").write_text("file,onset,pitch,label\n" + "".join(rows))
    keywords = {"arch": "musicbert_tiny", "note_labels": "table", "labels": "hands.csv"}
    keywords |= {"max_update": 1, "cpu": True}
    run = ferroseq.train(SONGS, **tiny, **keywords, on_record=records.append)
    (logged,) = (
        line
        for line in json_lines(Path("checkpoints/log.jsonl").read_text())
        if "valid_loss" in line
    )
    assert (
        records[0]["valid_confusion"]
        == run.last.figures["valid_confusion"]
        == logged["valid_confusion"]
    )


def test_a_run_returns_its_best_and_last_checkpoints_with_their_figures():
    records = []
    # The highest loss is the first, so the best is not the last.
    run = train(maximize_best_checkpoint_metric=True, on_record=records.append)
    validations = [record for record in records if "valid_loss" in record]
    assert (run.updates, run.stopped, run.best_score) == (20, False, validations[0]["valid_loss"])
    for saved, name, record in [
        (run.best, "best", validations[0]),
        (run.last, "last", validations[-1]),
    ]:
        assert saved.path == Path(f"checkpoints/checkpoint_{name}.safetensors")
        assert saved.updates == record["valid_num_updates"] == saved.figures["train_num_updates"]
        assert saved.figures["valid_loss"] == record["valid_loss"]
        assert (
            ferroseq.validate(JOINED, saved, max_tokens=300, cpu=True)["valid_loss"]
            == record["valid_loss"]
        )
    assert train(maximize_best_checkpoint_metric=True) == run


def test_a_run_claims_no_checkpoint_and_no_figure_that_is_not_its_own(checkpoint):
    unsaved = train(no_save=True, finetune_from_model=checkpoint)
    assert unsaved.best is unsaved.last is None and unsaved.best_score > 0
    train()
    for path in Path("checkpoints").glob("*.safetensors"):
        path.unlink()
    unvalidated = train(disable_validation=True)
    assert unvalidated.best is unvalidated.best_score is None
    assert "train_loss" in unvalidated.last.figures and "valid_loss" not in unvalidated.last.figures
    assert train(disable_validation=True) == unvalidated


def test_a_recipe_is_taken_with_keywords_or_with_overrides():
    recipes = RELEASE / "recipes"
    command("train", JOINED, config=recipes / "translation.yaml", max_update=3)
    ferroseq.train(JOINED, config=recipes / "translation.yaml", max_update=3, save_dir="keywords")
    overrides = [f"task.data={JOINED}", "optimization.max_update=3", "checkpoint.save_dir=hydra"]
    assert (
        ferroseq.hydra_train(*overrides, config_dir=recipes, config_name="translation").updates == 3
    )
    assert_same_runs("keywords", "checkpoints")
    assert_same_runs("hydra", "checkpoints")


def test_a_callback_stops_the_run_by_returning_true():
    run = train(on_record=lambda record: record.get("num_updates") == 3)
    assert (run.stopped, run.updates, run.last.updates) == (True, 3, 3)
    run = train(on_record=lambda record: "valid_loss" in record)
    assert run.stopped and run.best.updates == run.updates < 20
    assert not train(on_record=lambda record: len(record)).stopped
    assert_same_runs("checkpoints", unbroken())


@pytest.mark.parametrize("error", [LookupError("mine"), KeyboardInterrupt(), SystemExit(3)])
def test_an_exception_in_a_callback_comes_back_once_the_run_is_saved(error):
    seen = []

    def fail_in_the_third(record):
        seen.append(threading.current_thread())
        if len(seen) == 3:
            raise error

    with pytest.raises(type(error)) as raised:
        train(on_record=fail_in_the_third)
    assert raised.value is error and raised.traceback[-1].name == "fail_in_the_third"
    assert seen == [threading.current_thread()] * 3
    records = []
    train(on_record=records.append)
    assert records[0]["num_updates"] == 4
    assert_same_runs("checkpoints", unbroken())


def test_a_save_that_fails_is_not_hidden_by_the_exception_that_asked_for_it():
    def block_the_save(_):
        Path("checkpoints/checkpoint_last.safetensors").mkdir()
        raise KeyboardInterrupt

    with pytest.raises(ValueError, match="no checkpoint has been saved") as raised:
        train(on_record=block_the_save)
    assert isinstance(raised.value.__cause__, KeyboardInterrupt)


def test_false_keeps_the_checkpoints_that_fine_tuning_would_not():
    texts = {"trainpref": FIXTURES / "languages/train", "validpref": FIXTURES / "languages/valid"}
    model = FIXTURES / "pretrained/marian"
    data = ferroseq.preprocess(source_lang="en", target_lang="de", **texts, vocab_from=model)
    for folder, choice in [("chosen", None), ("kept", False)]:
        keywords = {"max_epoch": 1, "cpu": True, "save_dir": folder, "no_epoch_checkpoints": choice}
        ferroseq.train(data, finetune_from_model=model, **keywords)
    assert list(Path().glob("*/checkpoint1.safetensors")) == [Path("kept/checkpoint1.safetensors")]


def test_a_callback_may_call_the_package(checkpoint):
    model = ferroseq.load(checkpoint)
    found = []
    train(max_update=2, on_record=lambda _: found.append(model.translate("the dog")))
    assert set(found) == {model.translate("the dog")}


@pytest.mark.parametrize("threads", [1, 3])
def test_runs_in_one_process_give_what_processes_give(threads):
    runs = [{"seed": 1}, {"seed": 2, "optimizer": "muon", "use_ema": True}, {"seed": 1}]

    def train_one(index):
        train(**runs[index], save_dir=f"ours{index}", log_file=f"{index}.log")

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(train_one, range(len(runs))))
    for index, keywords in enumerate(runs):
        assert_same_runs(f"ours{index}", unbroken(**keywords))
        shutil.rmtree("unbroken")
        log = Path(f"{index}.log").read_text()
        assert log.count("saved ") == log.count(f"saved ours{index}/") == log.count("valid on") > 0


def test_one_runs_data_is_no_concern_of_another_call(checkpoint):
    model = ferroseq.load(checkpoint)
    data = shutil.copytree(JOINED, "data")
    found = []

    def rewrite_and_translate(_):
        with open("data/train.en-de.en.bin", "ab") as file:
            file.write(b"more")
        found.append(model.translate("the dog"))

    with pytest.raises(ValueError, match="train.en-de.en.bin was rewritten"):
        ferroseq.train(data, **TINY, max_update=5, on_record=rewrite_and_translate)
    assert found == [model.translate("the dog")]


def test_a_folder_has_one_run_at_a_time():
    def start_another(_):
        train()

    with pytest.raises(OSError, match="another run is saving"):
        train(on_record=start_another)
    assert train().updates == 20


def test_messages_go_to_logging(caplog):
    with caplog.at_level(logging.INFO, "ferroseq"):
        train(max_update=1, fp16=True, save_dir="100%s")
    levels = {record.getMessage().split(" (")[0]: record.levelname for record in caplog.records}
    assert levels["--fp16 has no effect with --cpu: the CPU computes in f32"] == "WARNING"
    assert levels["saved 100%s/checkpoint_best.safetensors"] == "INFO"


def test_the_number_of_threads_is_the_environments(caplog, monkeypatch):
    monkeypatch.delitem(os.environ, "RAYON_NUM_THREADS", raising=False)
    for threads in ["1", "3"]:
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        with caplog.at_level(logging.INFO, "ferroseq"):
            train(max_update=1, no_save=True)
        assert f"with {threads} threads" in caplog.text
