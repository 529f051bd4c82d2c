"""`train` and `hydra_train`."""

# mypy: no-implicit-reexport

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from . import _native
from ._run import Run, run_of
from ._types import Record, StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _flags


def train(
    data: StrPath | None = None,
    *,
    on_record: Callable[[Record], object] | None = None,
    **flags: Unpack[_flags.Train],
) -> Run:
    """Trains a model, or resumes training it.

    `on_record` gets each record of the log, and stops the run by returning True. On Ctrl-C, or if
    it raises, the run is saved and the exception is raised here. The same call then resumes it.
    """
    return run_of(_native.train({"data": data, **flags}, checked(on_record), installed_command()))


def hydra_train(
    *overrides: str,
    config_name: str,
    config_dir: StrPath = ".",
    on_record: Callable[[Record], object] | None = None,
) -> Run:
    """The same from a recipe, with overrides such as "optimization.max_update=1000"."""
    callback = checked(on_record)
    return run_of(
        _native.hydra_train(config_dir, config_name, overrides, callback, installed_command())
    )


def checked(on_record: Callable[[Record], object] | None) -> Callable[[Record], object] | None:
    """The first record may be an hour away."""
    if on_record is not None and not callable(on_record):
        raise TypeError(f"on_record cannot be {on_record!r}; it is a function of one record")
    return on_record


def installed_command() -> Path | None:
    """The `ferroseq` that came with this package. It runs the ranks of a run's other GPUs."""
    from importlib import metadata

    packages = Path(__file__).parent.parent
    found = metadata.distributions(name="ferroseq", path=[str(packages)])
    files = [file for distribution in found for file in distribution.files or []]
    # `pip install --target` moves it beside the package, and does not say so.
    candidates = [*(Path(file.locate()) for file in files), packages / "bin" / "ferroseq"]
    commands = (path for path in candidates if path.name in ["ferroseq", "ferroseq.exe"])
    return next((path for path in commands if path.is_file()), None)
