"""Between RGB bytes and the VAE's frames, which are [height, width, 8] with three channels in use."""

from port.gpu import Array, Device, Dispatch, DType, Tensor
from port.ops.conv3d import CHANNEL_GRAIN
from port.ops.split import bindable_rows, ceil_div, pieces


def resize(device: Device, picture: Array, height: int, width: int, dtype: DType) -> Tensor:
    """A uint8 [H₀, W₀, 3] picture as a frame in [-1, 1], resized bicubically."""
    in_height, in_width, _ = picture.shape
    frame = device.empty((height, width, CHANNEL_GRAIN), dtype)
    sizes = {"in_height": in_height, "in_width": in_width, "out_height": height, "out_width": width}
    source_rows = device.limits.binding_bytes // (3 * in_width) - 7  # less the taps' reach and rounding
    for rows in pieces(height, min(bindable_rows(frame), source_rows * height / in_height)):
        first = max(0, rows.start * in_height // height - 2)
        band = device.upload(picture[first : rows.stop * in_height // height + 3])
        dispatch = Dispatch(
            "image/resize",
            (ceil_div(width, 64), rows.stop - rows.start),
            {"picture": band, "y": frame[rows]},
            {**sizes, "in_first": first, "out_first": rows.start},
        )
        device.submit(dispatch)
    return frame


def to_bytes(frame: Tensor, out: Tensor, *, unit_range: bool = False) -> None:
    """Write a frame to `out`, u8 [height, width, 3]: from [-1, 1], truncated, or from [0, 1], rounded."""
    if frame.shape != (*out.shape[:2], CHANNEL_GRAIN) or frame.shape[1] % 4 or out.shape[2:] != (3,):
        raise ValueError(f"to_bytes: {frame} does not suit {out}.")
    for rows in pieces(len(frame), bindable_rows(frame)):
        pixels = (rows.stop - rows.start) * frame.shape[1]
        tensors = {"x": frame[rows], "y": out[rows]}
        grid = (ceil_div(pixels, 1024),)
        frame.device.submit(Dispatch("image/bytes", grid, tensors, {"pixels": pixels}, {"UNIT_RANGE": unit_range}))
