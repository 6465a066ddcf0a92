"""`port bench`."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from port.cli._options import PATH, checkpoint_options, decoder_options, device_options, given_flags, memory_option
from port.cli._programs import bench_program, named_program
from port.cli._scene import size_options, take_settings
from port.cli._terminal import CHECK_FAILED, progress, result
from port.errors import InputError
from port.io import claim_outputs, write_text
from port.models.taehv.config import Variant
from port.numerics import Precision

if TYPE_CHECKING:
    from port.gpu import Device

_TORCH_ROWS = {"all": ["upstream", "best"], "upstream": ["upstream"], "best": ["best"], "none": []}


@dataclasses.dataclass
class _Run:
    """What both kinds of benchmark share. The JSON is saved after each step, so a later failure loses nothing."""

    device: "Device"
    precision: Precision
    torch_rows: list[str]
    torch_device: str
    json_file: Path | None

    def describe(self) -> dict[str, str]:
        adapter = self.device.adapter
        names = {"device": adapter.name, "driver": adapter.driver, "runtime": adapter.runtime}
        return names | {"kernels": self.device.kernels, "precision": self.precision}

    def save(self, report: dict[str, Any]) -> None:
        if self.json_file:
            write_text(self.json_file, json.dumps(self.describe() | report, indent=1) + "\n")


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--json", "json_file", type=PATH, help="Also write the figures to this file, after each step.")
@click.option(
    "--torch",
    "torch_rows",
    type=click.Choice(list(_TORCH_ROWS)),
    default="all",
    show_default=True,
    help="PyTorch's rows of e2e: as upstream runs, compiled, or both. none leaves PyTorch out, for kernels too.",
)
@click.option("--torch-device", metavar="NAME", help="Where PyTorch runs.  [default: its GPU; cpu if ours is a CPU]")
@device_options
@checkpoint_options
@decoder_options(tiny="the checkpoint's own or else seeded weights")
@memory_option
@click.option("--preset", type=click.Choice(["tiny", "1.3b", "14b"]), help="e2e: make weights of this size in memory.")
@click.option("--small-text-encoder", is_flag=True, help="e2e: start a preset sooner; a chunk takes the same time.")
@click.option(
    "--chunks",
    type=click.IntRange(2, 10_000),
    default=12,
    show_default=True,
    help="e2e: chunks to run, once timed and once profiled.",
)
@size_options
def command(
    names: tuple[str, ...],
    json_file: Path | None,
    torch_rows: str,
    torch_device: str | None,
    device: str | None,
    runtime: str,
    precision: Precision,
    **pipeline: Any,
) -> None:
    """Time kernels, or the whole pipeline with `e2e`, beside PyTorch.

    NAME is e2e; or any of linear, matmul, attention, conv3d, norm, ssm, conv2d, transformer-block, linear-backward and
    relu-backward; or one problem, such as linear/ffn-up. With no name, all kernels are timed. Each is first checked
    against float64; one that is wrong is not timed, and the exit status is 1.

    e2e reports the median wall-clock time of the steady chunks, and the GPU time of the same chunks by kernel. If the
    kernels add up to much less, the GPU is waiting for the host. The flags from --checkpoint on are for e2e alone.

    NAME may also be the folder of a compiled program. A call on its example is then timed, and broken down by module.
    """
    from port.bench.catalogue import problem_families, select_names
    from port.gpu import open_device

    claim_outputs(json_file)
    if program := named_program(names, takes=("json_file",), families=problem_families().values()):
        _Run(program.device, program.precision, [], "", json_file).save(bench_program(program))
        return
    problems = select_names(names)
    _check_flags(names, pipeline)
    opened = open_device(device, runtime)
    torch_device = torch_device or ("cpu" if opened.hardware.is_cpu else "gpu")
    run = _Run(
        opened,
        "f32" if precision == "f16" and not opened.f16 else precision,
        _TORCH_ROWS[torch_rows],
        torch_device,
        json_file,
    )
    result("{device} ({runtime}, {kernels} kernels, {precision})".format_map(run.describe()))
    if "e2e" in names:
        _bench_pipeline(run, **pipeline)
    elif not _bench_kernels(run, problems):
        click.get_current_context().exit(CHECK_FAILED)


def _check_flags(names: tuple[str, ...], pipeline: dict[str, Any]) -> None:
    if "e2e" in names and len(set(names)) > 1:
        raise InputError("e2e has a report of its own. Run `port bench e2e` and the kernels' benchmarks apart.")
    given = [flag.opts[0] for flag in given_flags() if flag.name in pipeline]
    if given and "e2e" not in names:
        raise InputError(f"{given[0]} is for `port bench e2e`; a kernel's shapes are fixed.")


def _bench_kernels(run: _Run, names: list[str]) -> bool:
    """Whether every strategy ran and was right."""
    from port.bench import catalogue, kernels, tables

    bench = kernels.KernelBench(run.device, run.precision)
    small = run.device.hardware.is_cpu
    problems = [catalogue.find_problem(name, run.precision, small) for name in names]
    report: dict[str, Any] = {"small_shapes": small, "ceilings": bench.describe(), "rows": []}
    try:
        with progress("Timing", len(problems) * (2 if run.torch_rows else 1), "problems") as advance:
            for problem in problems:
                report["rows"] += bench.rows(problem)
                run.save(report)
                advance(1)
            rivalled = problems if run.torch_rows else []
            for _ in kernels.add_pytorch(report["rows"], rivalled, bench.operands, run.torch_device):
                run.save(report)
                advance(1)
    finally:
        result(tables.kernels(report))
    return not any("failure" in row for row in report["rows"])


def _bench_pipeline(
    run: _Run,
    checkpoint: str | None,
    assets: str | None,
    decoder: str | None,
    decoder_kind: Variant | None,
    preset: str | None,
    small_text_encoder: bool,
    chunks: int,
    memory: int | None,
    **flags: Any,
) -> None:
    from port.models.lingbot import advice
    from port.models.lingbot.bench import e2e, tables

    if preset and (checkpoint or assets):
        raise InputError("--preset makes its own weights. Leave out --checkpoint and --assets, or --preset.")
    if small_text_encoder and not preset:
        raise InputError("--small-text-encoder changes a preset. Give --preset too.")
    source = e2e.preset_checkpoint(preset, small_text_encoder) if preset else checkpoint
    model = advice.open_for(run.device, click.get_current_context().params["device"] is not None, source, assets)
    model = e2e.with_any_decoder(model, decoder, decoder_kind)
    settings = take_settings(flags).over(model.defaults)
    with progress("Timing, then profiling", 2 * chunks, "chunks") as advance:
        report = e2e.time_pipeline(model, run.device, run.precision, settings, chunks, lambda: advance(1), memory)
    result(tables.pipeline(report))
    run.save(report)
    for row in e2e.add_pytorch(report, model, run.torch_rows, run.torch_device) if run.torch_rows else ():
        result(tables.pytorch_chunk(report, row))
        run.save(report)
