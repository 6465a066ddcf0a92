"""`port camera`."""

import dataclasses
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from port.cli._options import PATH
from port.cli._scene import camera_options
from port.cli._terminal import result
from port.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from port.models.lingbot.request import Request

logger = logging.getLogger(__name__)


@click.command()
@click.argument("path", type=PATH, required=False)
@click.option("-o", "--output", type=PATH, metavar="FILE.png", help="Where to draw the path.")
@camera_options
def command(path: Path | None, output: Path | None, **flags: Any) -> None:
    """Check and plot a camera path or --actions, as `generate` would read it.

    A camera that flies backwards here needs the other --camera-axes or --camera-direction.
    """
    from port.io import claim_outputs, replacing
    from port.models.lingbot.inputs.plot import describe_path, plot_path
    from port.models.lingbot.request import Request

    if output and output.suffix.lower() != ".png":
        raise InputError(f"Cannot write {output}: the plot is a PNG picture. End its name with .png.")
    claim_outputs(output)
    request = Request(camera=path, **flags)
    if path is None and request.actions is None:
        raise InputError("There is no camera path. Give a folder or a file of poses, or --actions.")
    poses = _poses(request, path)
    result(describe_path(poses))
    if output:
        with replacing(output) as temporary:
            plot_path(poses, temporary)
        result(f"Wrote {output}")


def _poses(request: "Request", path: Path | None) -> "np.ndarray":
    from port.models.lingbot.inputs.actions import ActionPath
    from port.models.lingbot.inputs.camera_files import find_intrinsics, find_poses
    from port.models.lingbot.inputs.lens import DEFAULT_FOV

    if path and path.exists() and not (request.intrinsics or find_intrinsics(find_poses(path))) and request.fov is None:
        logger.info("%s has no intrinsics, so `port generate` will need --intrinsics or --fov.", path)
        request = dataclasses.replace(request, fov=DEFAULT_FOV)
    camera = request.read_path()
    return camera.poses if isinstance(camera, ActionPath) else camera.settled(len(camera.poses))
