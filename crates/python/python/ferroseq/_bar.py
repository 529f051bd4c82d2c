"""A progress bar that leaves no thread and no process behind."""

# mypy: no-implicit-reexport

import threading

from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]


class Bar(tqdm):  # type: ignore[misc, type-arg, unused-ignore]
    monitor_interval = 0


# Its default lock is multiprocessing's, which may start another interpreter.
Bar.set_lock(threading.RLock())
