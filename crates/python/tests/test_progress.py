"""What is shown in a terminal, in a notebook, and in a batch job's log."""

import contextlib
import os
import re
import subprocess

import pytest
from jupyter_client.manager import KernelManager
from support import run_script, script

# Each lasts until its bar has been seen.
TRAINING = "ferroseq.train(JOINED, **TINY, validate_interval=10**6, save_interval=10**6)"
TRANSLATING = "ferroseq.load({!r}).translate(['the dog'] * 10**6, min_len=50, batch_size=8)"
TRAINING_BAR = r"\d+/\d+ \[.*update.*epoch \d+, loss [\d.]+, \d+ tokens/s"


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("call", "bar"), [(TRAINING, TRAINING_BAR), (TRANSLATING, r"\d/1000000 \[.*line")]
)
def test_a_terminal_has_a_bar(checkpoint, call, bar):
    import fcntl
    import struct
    import termios

    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 160, 0, 0))
    code = f"signal.alarm(120)\n{call.format(str(checkpoint))}"
    with subprocess.Popen(script(code), stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = ""
        with contextlib.suppress(OSError):
            while not re.search(bar, shown):
                shown += os.read(screen, 4096).decode(errors="replace")
        process.kill()
    assert re.search(bar, shown), shown[-2000:]
    assert "num_updates=" not in shown


def test_a_notebook_has_a_bar_and_its_stop_button_saves():
    manager = KernelManager(transport="ipc" if os.name == "posix" else "tcp")
    manager.start_kernel()
    client = manager.client()
    client.start_channels()
    shown = {"stdout": "", "stderr": ""}
    presses = []

    def watch(message):
        if message["msg_type"] == "stream":
            shown[message["content"]["name"]] += message["content"]["text"]
        if re.search(TRAINING_BAR, shown["stderr"]) and not presses:
            presses.append(manager.interrupt_kernel())

    try:
        client.wait_for_ready(120)
        reply = client.execute_interactive(script(TRAINING)[-1], output_hook=watch, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert presses and reply["content"]["ename"] == "KeyboardInterrupt"
    assert "saved checkpoints/checkpoint_last" in shown["stderr"]
    assert "epoch 001 | loss" in shown["stdout"] and "num_updates=" not in shown["stdout"]


def test_a_log_has_lines_unless_they_are_turned_off():
    done = run_script("ferroseq.train(JOINED, **TINY, max_update=2, fp16=True)")
    assert "num_updates=2" in done.stdout and "%|" not in done.stderr
    assert "warning: --fp16 has no effect" in done.stderr and "\nsaved " in done.stderr
    done = run_script("""
        import logging
        logging.getLogger("ferroseq").setLevel(logging.WARNING)
        ferroseq.train(JOINED, **TINY, max_update=4, log_format="none")
    """)
    assert done.stdout == done.stderr == ""
