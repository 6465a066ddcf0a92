"""The hot problems of a large video model, by which a setup is judged, and the tiles that the ops offer for each."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from port.gpu import Device, DType
from port.gpu.checked.checker import Checker
from port.gpu.checked.findings import Findings, Setup, Use
from port.gpu.dry import dry_device
from port.numerics import Float
from port.ops.attention import attention
from port.ops.conv3d import conv3d
from port.ops.linear import linear
from port.ops.quantize import Operand, Quantized
from port.selfcheck.probes import attention_case, conv_case, linear_case
from port.specs.spec import OpCase

T = TypeVar("T")

_TOKENS, _WIDTH, _HIDDEN = 6032, 1536, 8960
_KEYS, _HEADS, _HEAD = 4096, 12, 128
_FRAME, _CHANNELS = (232, 416), 192


class Demand(NamedTuple):
    use: Use
    candidates: Sequence[object]
    timed: OpCase | None  # a problem that fills the GPU, if this one is worth timing


class _Listener(Checker):
    """Notes what an op offers, and takes the first."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, findings=Findings())
        self.offers: list[tuple[Use, Sequence[object]]] = []

    def first_right(self, use: Use, candidates: Sequence[T], choose: Callable[[Sequence[T]], T]) -> T:
        self.offers.append((use, candidates))
        return candidates[0]


def demands(device: Device, thorough: bool) -> Iterator[Demand]:
    """A CPU compiles slowly, so unless `thorough` it has only its usual operands checked."""
    floats: Float = "f16" if device.f16 else "f32"
    share = 1 if device.hardware.kind == "discrete" else 4  # of a timed problem, which still fills a small GPU
    types: list[DType] = [floats, "i8", "f32"] if thorough or not device.hardware.is_cpu else [floats]
    dry = dry_device(device)
    listener = dry.checker = _Listener(device.checker.setup)

    def operand(dtype: DType, *shape: int) -> Operand:
        return Quantized.empty(dry, shape) if dtype == "i8" else dry.empty(shape, dtype)

    for dtype in dict.fromkeys(types):
        hot = dtype in (floats, "i8")
        for k, n in (_WIDTH, _WIDTH), (_WIDTH, _HIDDEN):
            linear(operand(dtype, _TOKENS, k), operand(dtype, n, k), sums=floats)
            yield Demand(*listener.offers[-1], linear_case(_TOKENS // share, k, n) if hot else None)
        kept = operand(dtype, _KEYS, _HEADS, _HEAD)
        attention(operand(dtype, _TOKENS, _HEADS, _HEAD), kept, kept, sums=floats)
        yield Demand(*listener.offers[-1], attention_case(_TOKENS // share, _KEYS, _HEADS, _HEAD) if hot else None)
    frame, weight = dry.empty((*_FRAME, _CHANNELS), floats), dry.empty((1, 3, _CHANNELS, 3, 3, _CHANNELS), floats)
    conv3d([frame] * 3, weight, dry.empty((_CHANNELS,), "f32"), sums=floats)
    yield Demand(*listener.offers[-1], conv_case(_FRAME[0] // share, _FRAME[1], _CHANNELS, _CHANNELS))
