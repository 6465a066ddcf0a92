"""Sorting."""

from port.gpu import Dispatch, Tensor
from port.ops.codegen import ALIGNED
from port.ops.split import bindable_rows, ceil_div, part, pieces

_THREADS = 256


def sorted_order(x: Tensor, descending: bool) -> Tensor:
    """The i32 columns of each row of the last axis, in the order that sorts it. Equal values keep their order."""
    device, width = x.device, x.shape[-1]
    rows, order = x.reshape(-1, width), None
    for step in range(max(1, (width - 1).bit_length())):
        merged = device.empty(rows.shape, "i32")
        for some in pieces(
            len(rows), min(bindable_rows(merged), device.limits.workgroups * _THREADS // width), ALIGNED
        ):
            tensors = {"x": rows[some], "order": part(order, some), "merged": merged[some]}
            params = {"count": rows[some].size, "width": width, "run": 1 << step, "descending": int(descending)}
            device.submit(Dispatch("sort/merge", (ceil_div(rows[some].size, _THREADS),), tensors, params, label="sort"))
        order = merged
    return merged.reshape(*x.shape)
