"""Puts the inner loops of the NEON GEMM microkernels through llvm-mca, and gives their share of each core's peak.

    tools/setup/aarch64 && cmake --preset aarch64 && cmake --build build-aarch64 --target kiln_objects
    apt-get install llvm-19
    python bench/models/neon_loops.py

A core's peak is one multiply instruction a cycle on each 128-bit vector pipe. llvm-mca assumes that every load hits L1.
"""

import argparse
import re
import subprocess
from pathlib import Path

# LLVM's model, and the vector pipes. It has no model of the big cores, so they take those of related server cores.
CORES = {"Cortex-A55": ("cortex-a55", 1), "Cortex-A76": ("neoverse-n1", 2), "Cortex-X2": ("neoverse-v2", 4)}
# The object, the instruction, its multiplications, and the cores that have it.
KERNELS = {
    "fp32": ("simd/baseline_gemm", "fmla", 4, CORES),
    "fp16": ("simd/half/neon_fp16_gemm", "fmla", 8, CORES),
    "bf16": ("simd/half/neon_bf16_gemm", "bfmmla", 16, ["Cortex-X2"]),
    "int8": ("simd/dot/neon_dot_gemm", "sdot", 16, CORES),
    "int8, i8mm": ("simd/dot/neon_i8mm_gemm", "smmla", 32, ["Cortex-X2"]),
}
ITERATIONS = 200


def inner_loop(path: Path, multiply: str) -> list[str]:
    """The shortest loop of the largest tile's function that has the instruction."""
    command = ["aarch64-linux-gnu-objdump", "--disassemble=tiles_6_4", "--no-show-raw-insn", str(path)]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    code = {int(at, 16): text for at, text in re.findall(r"^ *([0-9a-f]+):\t([^/\n]*)", listing, re.MULTILINE)}
    loops = []
    for end, text in code.items():
        if branch := re.match(r"(?:b\.\w+|cbn?z\s+\w+,)\s+([0-9a-f]+) <", text):
            body = [line for at, line in code.items() if int(branch[1], 16) <= at < end]
            if any(line.startswith(multiply) for line in body):
                loops.append([*body, "b.ne ."])
    return min(loops, key=len)


def cycles(tool: str, core: str, lines: list[str]) -> float:
    command = [tool, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--build", type=Path, default=Path("build-aarch64"))
    parser.add_argument("--llvm-mca", default="llvm-mca-19")
    arguments = parser.parse_args()
    print(f"| Multiply-adds a cycle (share of the peak) | {' | '.join(CORES)} |\n|---|{'--:|' * len(CORES)}")
    for name, (source, multiply, products, cores) in KERNELS.items():
        loop = inner_loop(arguments.build / f"CMakeFiles/kiln_objects.dir/{source}.c.o", multiply)
        multiplies = sum(line.startswith(multiply) for line in loop)
        cells = dict.fromkeys(CORES, "")
        for core in cores:
            model, pipes = CORES[core]
            rate = multiplies / cycles(arguments.llvm_mca, model, loop)
            cells[core] = f"{rate * products:.1f} ({rate / pipes:.0%})"
        print(f"| {name} | {' | '.join(cells.values())} |")


if __name__ == "__main__":
    main()
