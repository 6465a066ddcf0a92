"""`port bench`."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from port.cli._memory import memory_option
from port.cli._options import PATH, checkpoint_options, device_options
from port.cli._scene import _area, _setting
from port.cli._terminal import progress, result
from port.config import Precision, float_type
from port.errors import InputError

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
        from port.files import replacing

        if self.json_file:
            with replacing(self.json_file) as temporary:
                temporary.write_text(json.dumps(self.describe() | report, indent=1) + "\n", encoding="utf-8")


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--json", "json_file", type=PATH, help="Also write the figures here.")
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
@memory_option
@click.option("--preset", type=click.Choice(["tiny", "1.3b", "14b"]), help="e2e: make weights of this size in memory.")
@click.option("--small-text-encoder", is_flag=True, help="e2e: start a preset sooner; a chunk takes the same time.")
@click.option("--chunks", type=click.IntRange(2, 10_000), default=12, show_default=True, help="e2e: chunks to run.")
@_setting("--max-area", kind=_area, metavar="N|H*W", text="e2e: pixels a frame.")
@_setting("--chunk-size", text="e2e: latent frames made at a time.")
@_setting("--window", text="e2e: latent frames attended to; -1 for all.")
@_setting("--sink", text="e2e: first latent frames that stay in the window.")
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

    NAME is e2e; or any of linear, attention, conv3d, norm, ssm, conv2d, transformer-block, linear-backward and
    relu-backward; or one problem, such as linear/ffn-up. With no name, all kernels are timed.
    """
    from port.bench.catalogue import select_names
    from port.files import check_writable
    from port.gpu import open_device

    problems = select_names(names)
    _check_flags(names, pipeline)
    if json_file:
        check_writable(json_file)
    opened = open_device(device, runtime)
    torch_device = torch_device or ("cpu" if opened.is_cpu else "gpu")
    run = _Run(
        opened,
        precision if opened.f16 or precision == "int8" else "f32",
        _TORCH_ROWS[torch_rows],
        torch_device,
        json_file,
    )
    result("{device} ({runtime}, {kernels} kernels, {precision})".format_map(run.describe()))
    if "e2e" in names:
        _bench_pipeline(run, **pipeline)
    elif not _bench_kernels(run, problems):
        click.get_current_context().exit(1)


def _check_flags(names: tuple[str, ...], pipeline: dict[str, Any]) -> None:
    if "e2e" in names and len(set(names)) > 1:
        raise InputError("e2e has a report of its own. Run `port bench e2e` and the kernels' benchmarks apart.")
    source = click.get_current_context().get_parameter_source
    given = [name for name in pipeline if source(name) != click.core.ParameterSource.DEFAULT]
    if given and "e2e" not in names:
        raise InputError(f"--{given[0].replace('_', '-')} is for `port bench e2e`; a kernel's shapes are fixed.")


def _bench_kernels(run: _Run, names: list[str]) -> bool:
    """Whether every strategy ran and was right."""
    from port.bench import catalogue, kernels, tables

    bench = kernels.KernelBench(run.device, run.precision)
    dtype = float_type(run.precision) if run.device.f16 else "f32"
    problems = [catalogue.build_problem(name, dtype, run.device.is_cpu, run.precision == "int8") for name in names]
    report: dict[str, Any] = {"small_shapes": run.device.is_cpu, "ceilings": bench.describe(), "rows": []}
    try:
        with progress("Timing", len(problems) * (2 if run.torch_rows else 1), "problems") as advance:
            for problem in problems:
                report["rows"] += bench.rows(problem)
                run.save(report)
                advance(1)
            for _ in kernels.add_pytorch(report["rows"], problems, run.torch_device) if run.torch_rows else ():
                run.save(report)
                advance(1)
    finally:
        result(tables.kernels(report))
    return not any("failure" in row for row in report["rows"])


def _bench_pipeline(
    run: _Run,
    checkpoint: str | None,
    assets: str | None,
    preset: str | None,
    small_text_encoder: bool,
    chunks: int,
    memory: int | None,
    **flags: int | None,
) -> None:
    from port.bench import tables
    from port.models.lingbot.bench import e2e
    from port.models.lingbot.checkpoint.opening import open_checkpoint

    if preset and (checkpoint or assets):
        raise InputError("--preset makes its own weights. Leave out --checkpoint and --assets, or --preset.")
    if small_text_encoder and not preset:
        raise InputError("--small-text-encoder changes a preset. Give --preset too.")
    model = e2e.preset_checkpoint(preset, small_text_encoder) if preset else open_checkpoint(checkpoint, assets)
    given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    settings = dataclasses.replace(model.defaults, **given)
    with progress("Timing", chunks, "chunks") as advance:
        report = e2e.time_pipeline(model, run.device, run.precision, settings, chunks, lambda: advance(1), memory)
    result(tables.pipeline(report))
    run.save(report)
    for row in e2e.add_pytorch(report, model, run.torch_rows, run.torch_device) if run.torch_rows else ():
        result(tables.pytorch_chunk(report, row))
        run.save(report)
