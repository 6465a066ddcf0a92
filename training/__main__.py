"""python -m training: train, export, evaluate and compare."""

import argparse
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import torch

from port.errors import PortError
from port.numerics import Precision
from training.recipe import Sitting, run
from training.speed import switches
from training.stage import Stage

if TYPE_CHECKING:
    from port.models.lingbot.world import World

_STAGES = {"vae": (2e-3, 5), "dit": (1e-3, 24)}  # peak learning rate, and clips in a batch


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", stream=sys.stdout)
    logging.getLogger("training").setLevel(logging.INFO)
    try:
        return int(options.command(options))
    except (PortError, FileNotFoundError, FloatingPointError, argparse.ArgumentError) as error:
        parser.exit(2, f"Error: {error}\n")


def _train(options: argparse.Namespace) -> int:
    vae, dit = (_stage(options, name) for name in _STAGES)
    if vae is None and dit is None:
        raise argparse.ArgumentError(None, "There is nothing to train. Give --vae, --dit or both.")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    logging.getLogger("training").info(
        "Training on %s.", torch.cuda.get_device_name() if device.type == "cuda" else "the CPU"
    )
    switches.compile = device.type == "cuda" and not options.no_compile
    switches.graphs = device.type == "cuda" and not options.no_graphs
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
        torch.set_num_threads(4)
    run(Sitting(options.resume or options.output, options.output, vae, dit, options.pool_seconds), device)
    return 0


def _stage(options: argparse.Namespace, name: str) -> Stage | None:
    if getattr(options, name) is None:
        return None
    seconds, start, end = getattr(options, name)
    stage = Stage(seconds, start, end, getattr(options, f"{name}_rate"), getattr(options, f"{name}_batch"))
    if not (seconds > 0 and 0 <= start <= end <= 1 and stage.rate > 0 and stage.batch > 0):
        raise argparse.ArgumentError(None, f"--{name} needs 0 <= FROM <= TO <= 1, and time, rate and batch above 0.")
    return stage


def _export(options: argparse.Namespace) -> int:
    from training.evaluation import count_operations
    from training.export import export

    checkpoint = export(options.weights, options.output)
    size = sum(path.stat().st_size for path in options.output.rglob("*") if path.is_file())
    work = count_operations(checkpoint)
    print(f"{options.output}: {size / 1e6:.2f} MB, and {work / 1e9:.1f} GFLOP for {checkpoint.defaults.frames} frames.")
    return 0


def _evaluate(options: argparse.Namespace) -> int:
    from training.evaluation import evaluate

    if options.against == options.precision:
        raise argparse.ArgumentError(None, "--against needs a precision other than --precision.")
    world, *other = _worlds(options, options.precision, *([options.against] if options.against else []))
    return 0 if evaluate(world, options.output, options.short, options.long, *other) else 1


def _compare(options: argparse.Namespace) -> int:
    from training.evaluation import write_comparison

    write_comparison(_worlds(options, options.precision)[0], options.frames, options.output)
    return 0


def _worlds(options: argparse.Namespace, *precisions: Precision) -> list["World"]:
    from port.gpu import open_device
    from port.models.lingbot.world import World

    device = open_device(options.device, options.runtime)
    print(f"{device.adapter.name} ({device.adapter.runtime}, {device.kernels} kernels), at {precisions[0]}")
    return [World(options.checkpoint, device=device, precision=precision) for precision in precisions]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m training", description="The recipe for the built-in checkpoint.")
    commands = parser.add_subparsers(required=True)
    train = commands.add_parser("train", help="train the VAE, the DiT or both, for a time")
    export = commands.add_parser("export", help="write trained weights as a ported checkpoint")
    evaluate = commands.add_parser("evaluate", help="score a checkpoint against the renderer, through the port")
    compare = commands.add_parser("compare", help="write a GIF of PyTorch and the port side by side")
    for command, function in ((train, _train), (export, _export), (evaluate, _evaluate), (compare, _compare)):
        command.set_defaults(command=function)
        command.add_argument("-o", "--output", type=Path, required=True)

    for name, (rate, batch) in _STAGES.items():
        about = "seconds of training, and the part of the schedule that they cover; FROM 0 starts afresh"
        train.add_argument(f"--{name}", type=float, nargs=3, metavar=("SECONDS", "FROM", "TO"), help=about)
        train.add_argument(f"--{name}-rate", type=float, default=rate, help="peak learning rate (%(default)s)")
        train.add_argument(f"--{name}-batch", type=int, default=batch, help="clips in a step (%(default)s)")
    train.add_argument("--resume", type=Path, help="the folder of earlier weights, if not the output")
    train.add_argument("--pool-seconds", type=float, default=20, help="time to encode clips for the DiT (%(default)s)")
    train.add_argument("--no-compile", action="store_true", help="do without torch.compile")
    train.add_argument("--no-graphs", action="store_true", help="do without CUDA graphs")

    export.add_argument("weights", type=Path, help="the folder that `train` wrote")
    for command in (evaluate, compare):
        command.add_argument("--checkpoint", help="the built-in one if left out")
        command.add_argument("--precision", choices=get_args(Precision), default="f16")
        command.add_argument("--runtime", default="auto")
        command.add_argument("--device")
    evaluate.add_argument("--short", type=int, choices=range(1, 9), default=8, help="how many walks of 29 frames")
    evaluate.add_argument("--long", type=int, choices=range(3), default=2, help="how many walks of over 200 frames")
    evaluate.add_argument("--against", choices=get_args(Precision), help="also compare with this precision's frames")
    compare.add_argument("--frames", type=int, default=45)
    return parser


if __name__ == "__main__":
    sys.exit(main())
