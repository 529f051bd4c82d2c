"""Being a guest in Python's process: signals, ranks, forks, memory and the GIL."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import ferroseq
import pytest
from support import COMMAND, JOINED, TINY, assert_same_runs, command, run_script, script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")

# The sentences of a call that would take hours.
ENDLESS = '["the dog"] * 100_000, min_len=1000, max_len_b=1000'


def children():
    tasks = Path("/proc/self/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


def signalled(code, number, cue):
    """Sends a signal to a script's process group once it has printed `cue`, as a terminal would."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(script(code), **pipes, start_new_session=True) as process:
        try:
            assert any(cue in line for line in process.stdout)
            os.killpg(process.pid, number)
            return process.communicate(timeout=120)[0], process.returncode
        finally:
            process.kill()


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_saves_and_the_same_call_resumes_to_the_same_bits(ranks):
    code = f"""
        def train(limit):
            return ferroseq.train(JOINED, **TINY, max_update=limit, distributed_world_size={ranks})
        try:
            train(10**6)
        except KeyboardInterrupt:
            saved = train(1).updates
            print("interrupted", saved, train(saved + 9).updates)
    """
    output, status = signalled(code, signal.SIGINT, "num_updates=5,")
    word, saved, resumed = output.splitlines()[-1].split()
    assert status == 0 and word == "interrupted" and int(saved) >= 5, output
    command("train", JOINED, **TINY, max_update=resumed, distributed_world_size=ranks, save_dir="a")
    assert_same_runs("checkpoints", "a")


def test_a_handler_that_raises_saves_too():
    code = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        ferroseq.train(JOINED, **TINY, save_interval=10**6)
    """
    output, status = signalled(code, signal.SIGTERM, "num_updates=5,")
    assert status == 143 and "saved checkpoints/checkpoint_last" in output


def test_ctrl_c_ends_a_translation_and_the_model_goes_on(checkpoint):
    run_script(f"""
        import threading, time
        model = ferroseq.load({str(checkpoint)!r})
        before = model.translate("the dog")
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        try:
            model.translate({ENDLESS})
        except KeyboardInterrupt:
            assert model.translate("the dog") == before
        else:
            sys.exit("it was not interrupted")
    """)


def test_ctrl_c_ends_reading_and_writes_nothing():
    os.mkfifo("text")
    run_script("""
        import threading
        def write_for_ever():
            with open("text", "wb", 0) as pipe:
                pipe.write(b"a line\\n" * 100_000)
                signal.raise_signal(signal.SIGINT)
                try:
                    while True:
                        pipe.write(b"a line\\n" * 1000)
                except BrokenPipeError:
                    pass
        threading.Thread(target=write_for_ever).start()
        try:
            ferroseq.tokenizer.train("text", "out.model")
        except KeyboardInterrupt:
            pass
    """)
    assert os.listdir() == ["text"]


def test_a_second_ctrl_c_does_not_wait_for_work_that_is_stuck():
    os.mkfifo("text")
    run_script("""
        import threading
        for seconds in [0.5, 1.0]:
            threading.Timer(seconds, signal.raise_signal, [signal.SIGINT]).start()
        try:
            ferroseq.score("text", "text")
        except KeyboardInterrupt:
            assert ferroseq.score(["a b c d"], ["a b c d"])["bleu"] == 100
    """)


def test_no_signal_is_caught_or_ignored_during_a_run_or_after_it():
    run_script("""
        def handlers():
            status = dict(line.split(":", 1) for line in open("/proc/self/status"))
            # glibc keeps the higher ones for its threads.
            return [int(status[key], 16) % 2**31 for key in ["SigCgt", "SigIgn"]]
        before = handlers()
        seen = []
        watch = lambda _: seen.append(handlers())
        ferroseq.train(JOINED, **TINY, max_update=2, distributed_world_size=2, on_record=watch)
        assert seen and all(during == before for during in [*seen, handlers()])
    """)


def test_further_ranks_are_the_command_and_never_python():
    programs = set()

    def look(_):
        programs.update(Path(f"/proc/{child}/exe").resolve() for child in children())

    Path("recipe.yaml").write_text("model: {encoder_learned_pos: true}\n")
    keywords = {**TINY, "max_update": 6, "distributed_world_size": 3}
    ferroseq.train(
        JOINED, **keywords, config="recipe.yaml", encoder_learned_pos=False, on_record=look
    )
    assert programs == {COMMAND.resolve()} and not children()
    command("train", JOINED, **keywords, save_dir="expected")
    assert_same_runs("checkpoints", "expected")


@pytest.mark.parametrize(
    ("number", "kind", "message"),
    [(signal.SIGKILL, OSError, "rank 1 has died"), (signal.SIGTERM, InterruptedError, "SIGTERM")],
)
def test_a_rank_that_is_ended_is_an_exception(number, kind, message):
    def end_it(record):
        if record.get("num_updates") == 2:
            os.kill(*children(), number)

    with pytest.raises(kind, match=message):
        ferroseq.train(JOINED, **TINY, distributed_world_size=2, on_record=end_it)


def test_a_run_that_outlasts_a_dead_rank_does_not_end_python():
    # The command would give such a rank 20 seconds.
    run_script("""
        import time
        def kill_and_linger(record):
            if record.get("num_updates") == 1:
                for task in os.listdir("/proc/self/task"):
                    for child in open(f"/proc/self/task/{task}/children").read().split():
                        os.kill(int(child), signal.SIGKILL)
                time.sleep(22)
        try:
            ferroseq.train(JOINED, **TINY, distributed_world_size=2, on_record=kill_and_linger)
        except OSError as error:
            assert "rank 1 has died" in str(error)
    """)


def test_python_goes_on_while_a_call_waits():
    os.mkfifo("text")

    def write():
        # This opens only once the call is reading, and needs the GIL to go on.
        with open("text", "w") as pipe:
            time.sleep(0.1)
            pipe.write("a b c d\n")

    threading.Thread(target=write).start()
    assert ferroseq.score("text", ["a b c d"])["bleu"] == 100


def test_a_forked_child_can_use_its_parents_model(checkpoint):
    run_script(f"""
        import multiprocessing
        model = ferroseq.load({str(checkpoint)!r}, cpu=True)
        def translate(line):
            return model.translate(line)
        lines = ["the dog", "the old fox sees the tiger ."]
        expected = list(map(translate, lines))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(translate, lines) == expected
    """)


def test_a_child_that_was_forked_in_a_run_does_not_keep_its_folder():
    run_script("""
        import multiprocessing
        pools = []
        start = lambda _: pools.append(multiprocessing.get_context("fork").Pool(1))
        ferroseq.train(JOINED, **TINY, max_update=1, on_record=start)
        assert ferroseq.train(JOINED, **TINY, max_update=2).updates == 2
    """)


def test_under_a_launcher_every_rank_returns_when_the_callback_stops_the_run():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    code = script(f"""
        stop = lambda record: record.get("num_updates") == 2
        keywords = dict(TINY, distributed_port={port}, log_format="none")
        run = ferroseq.train(JOINED, **keywords, on_record=stop)
        print(run.stopped, run.updates, run.last is None)
    """)
    launcher = os.environ | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "HOME": os.getcwd()}
    launcher["FERROSEQ_SECRET"] = "the same for both"
    ranks = [
        subprocess.Popen(code, env=launcher | {"RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    assert [rank.communicate(timeout=120)[0] for rank in ranks] == [
        "True 2 False\n",
        "True 2 True\n",
    ]


def test_an_allocation_that_fails_is_a_memory_error():
    # No check foresees a line of this length.
    with open("long", "wb") as file:
        file.truncate(1 << 32)
        file.write(b"a" * 4096)
    run_script("""
        import resource
        os.environ["RAYON_NUM_THREADS"] = "2"
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        try:
            ferroseq.score("long", "long")
        except MemoryError as error:
            assert "out of memory" in str(error)
        else:
            sys.exit("there was room")
        assert ferroseq.score(["a b c d"], ["a b c d"])["bleu"] == 100
    """)
