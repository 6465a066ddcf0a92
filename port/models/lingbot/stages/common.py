"""What the replays share. They go by module names and tensors, so a batch axis or another signature changes nothing."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from port.gpu import Tensor
from port.models.lingbot.stages.session import Session
from port.nn.layers import Linear, Mlp
from port.ops.quantize import Operand, restore
from port.verify.dump import Call, Golden
from port.verify.stage import Check


def rows(golden: Golden) -> np.ndarray:
    return golden.array.reshape(-1, golden.array.shape[-1])


def repeat_last_row(golden: Golden) -> Callable[[np.ndarray], np.ndarray]:
    """A view for where the port computes once what the golden repeats: padded text, or a timestep for each token."""

    def view(got: np.ndarray) -> np.ndarray:
        table = got.reshape(len(got) if got.ndim > 1 else 1, -1)
        return np.pad(table, ((0, max(0, golden.array.size // table.shape[1] - len(table))), (0, 0)), "edge")

    return view


def in_floats(x: Operand, taker: Linear | None) -> Tensor | np.ndarray:
    """Rows that a kernel may have quantised for the product that takes them, as they were before."""
    if isinstance(x, Tensor):
        return x
    assert taker and taker.balance
    width, padded = taker.balance.size, x.values.shape[1]
    balance = x.values.device.upload(np.pad(taker.balance.numpy(), (0, padded - width), constant_values=1))
    return restore(x, balance, "f32").numpy()[:, :width]


def leaf(session: Session, call: Call | None, layer: Callable[[Tensor], Tensor], f32: bool = False) -> Iterator[Check]:
    """One module with one input, if its call is stored. `f32` is for a layer that is f32 at every precision."""
    if call:
        upload = session.target.f32 if f32 else session.target.operand
        yield Check(call.output, layer(upload(rows(call.input))))


def side_by_side(session: Session, calls: Sequence[Call | None], layer: Linear) -> Iterator[Check]:
    """Linear layers that share their input and run as one product."""
    if first := next(filter(None, calls), None):
        fused = layer(session.target.operand(rows(first.input)))
        for place, call in enumerate(calls):
            if call:
                yield Check(call.output, fused, partial(columns, place, len(calls)))


def columns(place: int, count: int, fused: np.ndarray) -> np.ndarray:
    return np.split(fused, count, axis=-1)[place]


def mlp_leaves(
    session: Session, first: Call | None, second: Call | None, mlp: Mlp, f32: bool = False
) -> Iterator[Check]:
    """The first layer's kernel includes the activation, so it is judged by what the second layer was given."""
    if first and second:
        upload = session.target.f32 if f32 else session.target.operand
        hidden = mlp.first(upload(rows(first.input)), activation=mlp.activation)
        yield Check(second.input, hidden, tolerance=session.tolerance_over(first.output), module=first.module)
    yield from leaf(session, second, mlp.second, f32)
