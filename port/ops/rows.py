"""How the row-wise kernels are run: see layers/norm/rows.wgsl."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from port.gpu import Device, Dispatch, Tensor
from port.ops.split import ceil_div, part, row_pieces

Team = dict[str, int]

_LARGEST_TEAM = 128
_LARGEST_BLOCK_TEAM = 256


def row_team(device: Device, width: int) -> Team:
    """A GPU's invocation takes up to six vectors, three of a short row."""
    if device.hardware.is_cpu:
        team = 1 if width <= 512 else 8
        return {"WIDTH": width, "TEAM": team, "ROWS": 32 // team}
    team = 1
    while team < _LARGEST_TEAM and 4 * team * (3 if team < 32 else 6) < width:
        team *= 2
    return {"WIDTH": width, "TEAM": team, "ROWS": _LARGEST_TEAM // team}


def block_team(device: Device, width: int, block: int) -> Team:
    """For a row that is rotated `block` channels at a time, of which an invocation holds 16."""
    blocks, sharers = ceil_div(width, block), block // 16
    fewest = ceil_div(blocks, min(_LARGEST_BLOCK_TEAM, device.limits.workgroup_size) // sharers)
    own_blocks = max(min(blocks, 2), fewest)  # with one, too few rows are in flight for the workgroup memory they take
    team = sharers * ceil_div(blocks, own_blocks)
    rows = max(1, (32 if device.hardware.is_cpu else 96) // team)
    return {"WIDTH": width, "TEAM": team, "ROWS": rows, "BLOCK": block, "OWN_BLOCKS": own_blocks}


def run_rows(
    kernel: str,
    team: Team,
    rowwise: Mapping[str, Tensor | None],
    shared: Mapping[str, Tensor | None],
    params: Callable[[slice], Mapping[str, float]] = lambda rows: {},
    defines: Mapping[str, Hashable] | None = None,
    fixed: Sequence[str] = (),
) -> None:
    """Runs the kernel over the first axis of the `rowwise` tensors. `params` are those of some of the rows."""
    device = next(tensor.device for tensor in rowwise.values() if tensor is not None)
    for rows in row_pieces(team["ROWS"], *rowwise.values()):
        count = rows.stop - rows.start
        tensors = {**{name: part(tensor, rows) for name, tensor in rowwise.items()}, **shared}
        grid, values = (ceil_div(count, team["ROWS"]),), {"rows": count, **params(rows)}
        device.submit(Dispatch(kernel, grid, tensors, values, {**team, **(defines or {})}, fixed=fixed))


def as_rows(count: int, **tensors: Tensor | None) -> dict[str, Tensor | None]:
    return {name: None if tensor is None else tensor.reshape(count, -1) for name, tensor in tensors.items()}
