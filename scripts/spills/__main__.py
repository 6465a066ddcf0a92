"""Counts the registers that the hot kernels spill on GPUs that are not here.

    python -m scripts.spills [GPU ...]

Mesa's own Vulkan drivers compile each tiled kernel of the standard run (the 1.3B at 832×464, at f16 and int8, with both
decoders) for a pretended GPU. Nothing executes, so a count is not a time, and Windows and Metal have other compilers.
Each figure is the worst kernel's: registers on AMD, and spill instructions elsewhere. It exits with 1 if one is over
its budget. It needs x86-64 Debian and gcc; the first run unpacks Debian sid's Mesa into worldport's cache.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from port.resources import cache_dir
from scripts.spills.mock import GPUS, Mesa

OPS = ("attention", "linear", "conv")
# Attention alone may spill, and only on these.
ATTENTION_BUDGET = {"b580": 225, "lnl": 225, "a750": 132, "a770": 132, "mtl": 132, "tgl": 132, "m1": 173}


def count(mesa: Mesa, gpu: str, arguments: list[str]) -> dict:
    command, environment = mesa.pretend(gpu, [sys.executable, "-m", "scripts.spills.count", *arguments])
    child = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    if child.returncode:
        sys.exit(f"Counting for {gpu} failed:\n{child.stderr[-2000:]}")
    return json.loads(child.stdout.splitlines()[-1])


def worst(kernels: list[dict], precision: str) -> list[int]:
    own = [kernel for kernel in kernels if precision in kernel["precisions"]]
    return [max(kernel["spills"] for kernel in own if kernel["kernel"].startswith(op)) for op in OPS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gpus", nargs="*", metavar="GPU", help=f"of {', '.join(GPUS)}; all by default")
    parser.add_argument("--rival", action="store_true", help="use the last subgroup size that the self-check times")
    parser.add_argument("--verbose", action="store_true", help="list each kernel that spills")
    parser.add_argument("--mesa", type=Path, default=cache_dir() / "mesa-sid", help="where Mesa is, or gets, unpacked")
    arguments = parser.parse_args()
    if unknown := set(arguments.gpus) - set(GPUS):
        parser.error(f"there is no pretended GPU {', '.join(sorted(unknown))}; choose from {', '.join(GPUS)}")
    return arguments


def main() -> int:
    arguments, over = parse_arguments(), []
    mesa = Mesa(arguments.mesa.resolve())
    mesa.prepare()
    print("| GPU | Family | Path | Kernels | f16: attention / linear / conv | int8 |\n|---|---|---|---|---|---|")
    for gpu in arguments.gpus or GPUS:
        found = count(mesa, gpu, ["--rival"] * arguments.rival)
        kernels = found["kernels"]
        figures = " | ".join(" / ".join(map(str, worst(kernels, precision))) for precision in ("f16", "int8"))
        print(f"| `{gpu}` | {found['family']} | {found['path']} | {len(kernels)} | {figures} |", flush=True)
        for kernel in kernels:
            budget = ATTENTION_BUDGET.get(gpu, 0) if kernel["kernel"].startswith("attention") else 0
            if kernel["spills"] > budget:
                over.append(gpu)
            if kernel["spills"] > (0 if arguments.verbose else budget):
                print(f"{gpu}: {kernel['spills']} in {kernel['label']} with {kernel['tile']}", file=sys.stderr)
    return int(bool(over))


if __name__ == "__main__":
    sys.exit(main())
