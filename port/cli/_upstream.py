"""Flags of upstream's generate.py that have no twin here, understood so that its command lines run as they are."""

import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from port.cli._options import stacked
from port.errors import InputError

if TYPE_CHECKING:
    from port.models.lingbot.request import Job

_IGNORED = f"{__name__}.ignored"

logger = logging.getLogger(__name__)


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        context.meta.setdefault(_IGNORED, []).append(option.opts[0])


def _cuda_only(name: str, **kind: Any) -> Callable[[Any], Any]:
    return click.option(name, hidden=True, expose_value=False, callback=_remember, **kind)


def _check_mode(_context: click.Context, _option: click.Parameter, mode: str | None) -> None:
    if mode is not None and mode.replace("-", "_") != "causal_fast":
        raise InputError(
            f"--infer_mode is {mode}, and worldport runs only causal_fast: causal_pretrain needs another sampler. "
            "Leave the flag out, and give a causal-fast checkpoint."
        )


upstream_options = stacked(
    click.option("--infer_mode", hidden=True, expose_value=False, callback=_check_mode),
    click.option("--max_attention_size", type=click.IntRange(min=1), hidden=True),
    click.option("--task", hidden=True, expose_value=False),  # the checkpoint's shapes tell which model it is
    *(_cuda_only(name, is_flag=True) for name in ("--dit_fsdp", "--t5_fsdp", "--t5_cpu", "--convert_model_dtype")),
    _cuda_only("--ulysses_size"),
    _cuda_only("--offload_model", is_flag=False, flag_value="True"),  # with or without a value
)


def note_ignored_flags() -> None:
    if ignored := click.get_current_context().meta.get(_IGNORED):
        logger.info("Ignoring what only upstream's CUDA code needs: %s.", ", ".join(ignored))


def check_attention_size(most_tokens: int | None, job: "Job") -> None:
    """A limit on the tokens attended to changes nothing if the window is within it. Ours counts whole frames."""
    clip, settings = job.clip, job.settings
    frame_tokens = math.prod(clip.token_grid)
    frames = settings.slots(clip.latent_frames)
    if most_tokens is None or most_tokens >= frames * frame_tokens:
        return
    window = max(most_tokens // frame_tokens, settings.chunk_size)
    raise InputError(
        f"--max_attention_size {most_tokens} is less than the {frames * frame_tokens} tokens that this run attends to, "
        f"and worldport limits attention by latent frames, of {frame_tokens} tokens here. "
        f"Give --window {window} --sink 0 in its place, or leave it out."
    )
