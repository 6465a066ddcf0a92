"""The Mamba-2 mixer of a hybrid block, and the state that it carries."""

from collections.abc import Iterator

from port.models.lingbot.stages.common import leaf
from port.models.lingbot.stages.passes import Pass
from port.models.lingbot.stages.session import Session
from port.models.mamba.mixers import MixerState
from port.verify.dump import Call
from port.verify.stage import Check
from port.verify.tolerances import Mode


def ssm(session: Session) -> Iterator[Check]:
    return session.each(_mixer, "blocks.#.ssm")


def _mixer(session: Session, call: Call) -> Iterator[Check]:
    """The golden runs each token position as a sequence; the block keeps its tokens in the order of frames."""
    step, mixer = Pass(session, call.index), session.block(call.module).ssm
    state = step.memory(call.module)
    assert mixer is not None and isinstance(state, MixerState)
    yield from leaf(session, step.get(f"{call.module}.in_proj"), lambda x: mixer.in_proj(x, dtype="f32"))
    yield from leaf(session, step.get(f"{call.module}.out_proj"), lambda x: mixer.out_proj(x, dtype="f32"))
    mixed = mixer(session.target.operand(call.input.array.swapaxes(0, 1)), state, token_major=True)
    yield Check(call.output, mixed, lambda got: got.swapaxes(0, 1))
    yield from state_contents(session, call, "out", state, "isolated")


def state_contents(session: Session, call: Call, side: str, state: MixerState, mode: Mode) -> Iterator[Check]:
    """Against the state that a golden call took (`in`) or gave (`out`)."""
    for name, got in (("conv", state.conv), ("scan", state.scan)):
        tolerance = session.tolerance_over(call.tensors[f"out.1.{name}"], mode)
        yield Check(call.tensors[f"{side}.1.{name}"], got, mode=mode, tolerance=tolerance, label="state")
