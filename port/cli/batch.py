"""`port batch`."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from port.cli._options import (
    PATH,
    anchored,
    checkpoint_options,
    decoder_options,
    device_options,
    memory_option,
    open_if_ported,
)
from port.cli._terminal import CHECK_FAILED, explaining_lost_gpu, progress, result, say

if TYPE_CHECKING:
    from port.batch.tasks import Task
    from port.batch.worker import Worker

    Outcomes = Generator[tuple[Task, str], None, None]

_AGAIN = "Run the command again to go on from here."


@click.command()
@click.argument("jobs", type=PATH)
@click.option("-o", "--output", "folder", type=PATH, required=True, metavar="DIR", help="The folder for the videos.")
@click.option(
    "--ray",
    "address",
    is_flag=False,
    flag_value="local",
    metavar="[ADDRESS]",
    help="Run on Ray, with one actor a GPU: on all of this computer's, or on the cluster at ADDRESS (or auto), whose "
    "nodes need worldport and the same files at the same paths. Needs `pip install 'worldport[ray]'`.",
)
@checkpoint_options
@decoder_options()
@device_options
@memory_option
def command(jobs: Path, folder: Path, address: str | None, **options: Any) -> None:
    """Make a video for each line of JOBS, a JSON Lines file, with the model loaded once.

    \b
      {"output": "day.mp4", "actions": "w-16,wl-8", "seed": 7}
      {"output": "night/1.mp4", "image": "a.png", "prompt": "Night.", "camera": "walk/"}

    A job has `output`, a name inside DIR, and any of `port generate`'s inputs and settings, and `save_latents`; it
    gives the same bytes. Its inputs' paths start from the folder of JOBS. All jobs are checked before any runs. One
    that fails does not stop the rest, and makes the exit status 1. A rerun skips those that are finished and unchanged.
    """
    from port.batch import cluster
    from port.batch.tasks import checked
    from port.batch.worker import Worker
    from port.cli._jobs import read_jobs
    from port.models.lingbot.checkpoint.opening import open_checkpoint
    from port.models.lingbot.decoders import read_if_file, with_decoder

    if address is not None:
        if options["device"] is not None:
            raise click.UsageError("--ray gives each actor a GPU of its own. Leave --device out.")
        cluster.check_installed()
    tasks, source = read_jobs(jobs, folder), (options["checkpoint"], options["assets"])
    decoder = read_if_file(options["decoder"], options["decoder_kind"])
    checkpoint = open_if_ported(*source)
    worker = Worker(options | {"decoder": decoder} | ({"checkpoint": checkpoint} if checkpoint else {}))
    if checkpoint is None:
        checked(jobs, tasks, None, options["precision"])  # refuses bad input before a download
        checkpoint = worker.world.checkpoint if address is None else open_checkpoint(*source)
    tasks = checked(jobs, tasks, with_decoder(checkpoint, decoder, options["decoder_kind"]), options["precision"])

    left = [task for task in tasks if not task.is_finished()]
    with progress("Generating", sum(task.frames for task in left), "frames") as advance:
        outcomes = _here(worker, left, advance) if address is None else _on_ray(address, options, left, advance)
        with closing(outcomes):
            failed = _report(jobs, folder, outcomes, len(left))
    result(f"{len(left) - failed} made, {len(tasks) - len(left)} skipped as finished, {failed} failed.")
    if failed:
        click.get_current_context().exit(CHECK_FAILED)


def _here(worker: "Worker", tasks: Sequence["Task"], advance: Callable[[int], None]) -> "Outcomes":
    with explaining_lost_gpu(lambda: _AGAIN):
        for task in tasks:
            yield task, worker.run(task, advance)


def _on_ray(
    address: str, options: dict[str, Any], tasks: Sequence["Task"], advance: Callable[[int], None]
) -> "Outcomes":
    from port.batch.cluster import connected

    if not tasks:
        return
    with connected(address, options["runtime"]):
        from port.batch.actors import Pool

        pool = Pool(_from_any_folder(options))
        for task, failure in pool.run(tasks):
            advance(task.frames)
            yield task, failure


def _from_any_folder(options: dict[str, Any]) -> dict[str, Any]:
    """The decoders' own names are no paths, even beside a folder of that name."""
    from port.models.lingbot.decoders import TINY, WAN

    paths = ["checkpoint", "assets"] + ([] if options["decoder"] in (TINY, WAN) else ["decoder"])
    return options | {name: anchored(options[name]) for name in paths}


def _report(jobs: Path, folder: Path, outcomes: Iterator[tuple["Task", str]], count: int) -> int:
    """A line for each job as it ends. Returns how many failed."""
    failed = 0
    try:
        for number, (task, failure) in enumerate(outcomes, 1):
            if failure:
                failed += 1
                say(f"[{number}/{count}] Failed: {jobs}, line {task.line}: {failure}")
            else:
                video = folder / task.video.relative_to(folder.absolute())  # as the user named it
                result(f"[{number}/{count}] Wrote {video}: {task.frames} frames")
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(_AGAIN)
        raise
    return failed
