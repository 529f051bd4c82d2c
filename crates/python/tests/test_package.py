"""What the wheel installs."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import ferroseq
from support import COMMAND, ROOT, run_script


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_the_package_is_the_installed_one():
    assert ROOT not in Path(ferroseq.__file__).parents
    assert ferroseq.__version__ == metadata.version("ferroseq")
    assert f'"ferroseq-{ferroseq.__version__}.data/' in (ROOT / "pyproject.toml").read_text()


def test_the_command_is_a_program_that_needs_no_python():
    assert b"Py_Initialize" not in COMMAND.read_bytes() and COMMAND.read_bytes()[:2] != b"#!"
    assert subprocess.check_output([COMMAND, "--version"], env={}, text=True).split() == [
        "ferroseq",
        ferroseq.__version__,
    ]


def test_the_stubs_are_those_of_the_module():
    done = python("-m", "mypy.stubtest", "ferroseq")
    assert done.returncode == 0, done.stdout


def test_the_typed_keywords_are_those_of_the_flags():
    written = python(ROOT / "crates/python/write_flags.py")
    installed = Path(ferroseq.__file__).with_name("_flags.py").read_text()
    assert written.stdout == installed, f"run write_flags.py {written.stderr}"


def test_a_type_checker_knows_keywords_and_results():
    Path("use.py").write_text(
        "import ferroseq\n"
        "run = ferroseq.train('data', max_update=3, lr=[0.1, 0.01], fp16=True)\n"
        "assert run.best\n"
        "lines: list[str] = ferroseq.load(run.best).translate(['a'], beam=2)\n"
        "ferroseq.train('data', max_updtae=3)\n"
        "ferroseq.load('model').translate(['a'], beam='wide')\n"
    )
    errors = [
        line for line in python("-m", "mypy", "use.py").stdout.splitlines() if "error:" in line
    ]
    assert [error.split(":")[1] for error in errors] == ["5", "6"], errors


def test_importing_starts_nothing():
    run_script("""
        assert "numpy" not in sys.modules and "tqdm" not in sys.modules
        assert sys.platform != "linux" or len(os.listdir("/proc/self/task")) == 1
    """)
