"""Shows where a GPU's time goes in an update of each of the benchmark's models.

    g++ -O2 -shared -fPIC benches/trace.cc -I$CUDA/include -L$CUDA/lib64 -lcupti -o trace.so
    python benches/gpu_profile.py target/release/ferroseq trace.so

Tracing slows each launch, so the card idles somewhat longer than it does without.
"""

import argparse
import os
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from measuring import measure
from shapes import SHAPES

WARM_UP, COUNTED = 10, 20
# Every update ends with this kernel.
LAST_KERNEL = "adam"
CUBLAS_NAMES = ["nvjet", "gemm", "cutlass", "cublas", "splitK"]


@dataclass(order=True)
class Activity:
    start: int
    end: int
    name: str


def read_trace(path: Path) -> list[Activity]:
    rows = (line.split("\t") for line in path.read_text().splitlines())
    return sorted(Activity(int(start), int(end), name) for start, end, name in rows)


def report(activities: list[Activity]) -> None:
    ends = [index for index, activity in enumerate(activities) if activity.name == LAST_KERNEL]
    first, last = ends[WARM_UP - 1], ends[WARM_UP + COUNTED - 1]
    nanoseconds = defaultdict(list)
    for activity in activities[first + 1 : last + 1]:
        is_cublas = any(part in activity.name for part in CUBLAS_NAMES)
        nanoseconds["(cuBLAS)" if is_cublas else activity.name].append(
            activity.end - activity.start
        )
    whole = activities[last].end - activities[first].end
    idle = whole - sum(map(sum, nanoseconds.values()))
    print(f"{whole / COUNTED / 1e6:8.3f} ms an update\n{idle / COUNTED / 1e6:8.3f} ms idle")
    for name, times in sorted(nanoseconds.items(), key=lambda item: -sum(item[1])):
        calls = f"{len(times) / COUNTED:4.0f} of {sum(times) / len(times) / 1e3:6.1f} µs"
        print(f"{sum(times) / COUNTED / 1e6:8.3f} ms {calls}  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ferroseq", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("tracer", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--keep", type=Path, help="a folder for the traces")
    options = parser.parse_args()
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            shape, updates = SHAPES[name], WARM_UP + COUNTED + 1
            shape.write_data(options.ferroseq, Path(scratch), updates)
            trace = (options.keep or Path(scratch)) / f"{name}.tsv"
            os.environ.update(CUDA_INJECTION64_PATH=options.tracer, TRACE_FILE=str(trace))
            flags = [*shape.flags(), "--bf16", f"--max-update={updates}"]
            measure([options.ferroseq, "train", scratch, *flags])
            print(f"\n{name}")
            report(read_trace(trace))


if __name__ == "__main__":
    main()
