"""`port camera`."""

import logging
from pathlib import Path
from typing import Literal

import click

from port.cli._options import PATH
from port.cli._scene import camera_options, check_actions_alone
from port.cli._terminal import result
from port.errors import InputError

_ANY_FOV = 90  # the plot shows poses only

logger = logging.getLogger(__name__)


@click.command()
@click.argument("path", type=PATH, required=False)
@click.option("-o", "--output", type=PATH, metavar="FILE.png", help="Where to draw the path.")
@camera_options
def command(
    path: Path | None,
    output: Path | None,
    actions: str | None,
    intrinsics: Path | None,
    fov: float | None,
    camera_size: tuple[int, int] | None,
    camera_fps: float | None,
    camera_axes: Literal["opencv", "opengl"],
) -> None:
    """Check and plot a camera path or --actions, as `generate` would read it.

    A camera that flies backwards here needs the other --camera-axes.
    """
    from port.files import replacing
    from port.inputs.camera import read_camera, read_lens
    from port.models.lingbot.inputs.actions import absolute_poses, parse_actions
    from port.models.lingbot.inputs.camera_files import find_intrinsics, find_poses
    from port.outputs.plot import describe_path, plot_path

    if output and output.suffix.lower() != ".png":
        raise InputError(f"Cannot write {output}: the plot is a PNG picture. End its name with .png.")
    if actions is not None:
        check_actions_alone(path, camera_fps, camera_axes)
        read_lens(intrinsics, None, 1, fov=fov, size=camera_size)  # only checked
        poses = absolute_poses(parse_actions(actions))
    elif path is None:
        raise InputError("There is no camera path. Give a folder or a file of poses, or --actions.")
    else:
        has_lens = intrinsics or fov is not None or find_intrinsics(find_poses(path))
        poses = read_camera(
            path,
            intrinsics=intrinsics,
            fov=fov if has_lens else _ANY_FOV,
            size=camera_size,
            fps=camera_fps,
            axes=camera_axes,
        ).poses
        if not has_lens:
            logger.info("%s has no intrinsics, so `port generate` will need --intrinsics or --fov.", path)
    result(describe_path(poses))
    if output:
        with replacing(output) as temporary:
            plot_path(poses).save(temporary, "PNG")
        result(f"Wrote {output}")
