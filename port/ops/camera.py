"""Camera rays."""

import numpy as np

from port.gpu import Array, Device, Dispatch, DType, Tensor

RAY_WIDTH = 6 * 16 * 16


def rays(device: Device, poses: Array | Tensor, intrinsics: Array, token_grid: tuple[int, int], dtype: DType) -> Tensor:
    """Origin and direction through every pixel, folded into tokens: [frames · rows · columns, 1536].

    poses: [frames, 4, 4], each relative to the one before. intrinsics: fx, fy, cx, cy in pixels of the video.
    """
    rows, columns = token_grid
    result = device.empty((len(poses), rows * columns, RAY_WIDTH), dtype)
    on_device = poses if isinstance(poses, Tensor) else device.upload(poses.astype(np.float32))
    lens = dict(zip(("fx", "fy", "cx", "cy"), map(float, intrinsics), strict=True))
    for frame in range(len(poses)):
        params = {"frame": frame, "columns": columns, **lens}
        device.submit(Dispatch("camera/rays", (columns, rows), {"poses": on_device, "rays": result[frame]}, params))
    return result.reshape(-1, RAY_WIDTH)
