"""Checks the CUDA kernels' machine code, as a driver would compile it from a build for 7.5.

    python3 .ci/machine_code.py CAPABILITY...

No kernel may spill a register. For 9.0 it also reads the SASS of the attention for long sentences,
and holds each loop that has an HMMA to the limits below. It needs nvcc, ptxas and nvdisasm.
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

MODULES = Path(__file__).parent.parent / "crates/kernels/cuda/modules"
MOST_REGISTERS = 168
MOST_INSTRUCTIONS_PER_HMMA = 8


@dataclass
class Loop:
    opcodes: list[str]

    def count(self, opcode: str) -> int:
        return self.opcodes.count(opcode)

    def per_hmma(self) -> float:
        return len(self.opcodes) / self.count("HMMA")


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stdout + done.stderr)
    return done.stdout + done.stderr


def innermost_loops(listing: str) -> list[Loop]:
    """Those with an HMMA. A loop runs from a label to the last branch back to it."""
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    ends: dict[int, int] = {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.search(r"\*/\s+(?:@!?\w+\s+)?([A-Z0-9_]+)", line):
            opcodes.append(instruction[1])
            target = re.search(r"BRA.*\((\.L_\w+)\)", line)
            if target and target[1] in labels:
                ends[labels[target[1]]] = len(opcodes)
    spans = [(start, end) for start, end in ends.items() if "HMMA" in opcodes[start:end]]
    return [
        Loop(opcodes[start:end])
        for start, end in spans
        if not any(start <= a and b <= end and (a, b) != (start, end) for a, b in spans)
    ]


def check_long_attention(module: str, cubin: Path, report: str) -> list[str]:
    faults = []
    sections = re.split(r"\.section\s+\.text\.(\w+)", run("nvdisasm", "--print-code", cubin))
    kernels = dict(zip(sections[1::2], sections[2::2], strict=True))
    registers = dict(re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", report, re.S))
    names = sorted(name for name in kernels if name.startswith("attend_long"))
    if not names:
        faults.append(f"{module} has no attention for long sentences")
    for name in names:
        loops = innermost_loops(kernels[name])
        ratios = ", ".join(f"{loop.per_hmma():.1f}" for loop in loops)
        print(f"{module} {name}: {registers[name]} registers; instructions for each HMMA: {ratios}")
        if not loops or max(loop.per_hmma() for loop in loops) > MOST_INSTRUCTIONS_PER_HMMA:
            faults.append(f"{module} {name} spends too many instructions for each HMMA")
        if any(loop.count("LDG") + loop.count("LD") for loop in loops):
            faults.append(f"{module} {name} waits for global memory in a loop")
        if int(registers[name]) > MOST_REGISTERS:
            faults.append(f"{module} {name} has too many registers for three blocks")
    return faults


def check(source: Path, capabilities: list[int], scratch: Path) -> list[str]:
    target = 75 if source.stem in ["f32", "f16"] else 80
    ptx = scratch / f"{source.stem}.ptx"
    run("nvcc", "-std=c++17", "-O3", f"-arch=sm_{target}", "--ptx", source, "-o", ptx)
    faults = []
    for capability in [capability for capability in capabilities if capability >= target]:
        cubin = scratch / f"{source.stem}_{capability}.cubin"
        report = run("ptxas", "--verbose", f"-arch=sm_{capability}", ptx, "-o", cubin)
        spills = re.findall(r"properties for (\w+)\s+\d+ bytes stack frame, (\d+) bytes", report)
        if not spills:
            faults.append(f"ptxas says nothing of {source.stem}'s spills")
        faults += [
            f"{source.stem} {name} spills {size} bytes on sm_{capability}"
            for name, size in spills
            if int(size) > 0
        ]
        if capability == 90 and "heads" in source.stem:
            faults += check_long_attention(source.stem, cubin, report)
    return faults


def main() -> None:
    capabilities = [int(argument) for argument in sys.argv[1:]]
    if not capabilities:
        sys.exit(__doc__)
    sources = sorted(MODULES.glob("*.cu"))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda source: check(source, capabilities, Path(scratch)), sources)
        faults = [fault for result in results for fault in result]
    if faults:
        sys.exit("\n".join(faults))
    print(f"no spills for {', '.join(map(str, capabilities))}")


if __name__ == "__main__":
    main()
