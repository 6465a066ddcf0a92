"""What the commands that write checkpoints show while they work, and when they are done."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from port.models.lingbot.config import ModelConfig


@contextmanager
def byte_progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to call with the bytes just written and the total. Only a terminal gets the bar."""
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    console = Console(stderr=True)
    columns = (title, BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title, total=None)
        yield lambda written, total: progress.update(task, advance=written, total=total)


def describe(config: ModelConfig) -> str:
    dit, text = config.dit, config.text
    hybrid = f", {len(dit.ssm_blocks)} of them state-space" if dit.ssm_blocks else ""
    return (
        f"DiT of width {dit.dim} ({dit.layers} blocks{hybrid}), "
        f"text encoder of width {text.dim} ({text.layers} blocks), VAE of width {config.vae.dim}"
    )
