"""Writes expressions as the WGSL that layers/fused/expression.wgsl wraps.

The text is made only of the formulas in `FUNCTIONS`, of names made here and of integers. Each load lies within its
tensor because its layout does and its picks are clamped, so these kernels need no bounds checks.
"""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from port.gpu import Dispatch, Tensor
from port.gpu.shaders import PARAMS_BYTES
from port.ops.expression import Apply, Expression, Load, Number, parts
from port.ops.functions import Kind, formula

ALIGNED = 128  # elements; every device can bind a view that starts on a multiple
_OWN_KERNEL = 1 << 18  # elements. From here on a GPU gains by dividing by constants.
_SHARED_RANK = 3  # layouts of fewer axes are padded to it, so that small work shares its kernels


def bound_span(load: Load, indices: slice | None = None) -> slice:
    span = load.span(indices)
    return slice(span.start // ALIGNED * ALIGNED, min(span.stop + -span.stop % 4, load.tensor.size))


def bits(value: float, kind: Kind) -> int:
    with np.errstate(over="ignore"):
        return int(np.array(value, np.float32 if kind == "f32" else np.int32).view(np.uint32))


class Kernel:
    """One dispatch over `indices`, four neighbours at a time. With `aligned`, each four start on a multiple of 4."""

    def __init__(self, target: Load, indices: slice, aligned: bool, params: Mapping[str, int]) -> None:
        self._indices, self._aligned = indices, aligned
        self._params, self._fixed = dict(params), list[str]()
        self._tensors: dict[str, Tensor] = {}
        self._inputs: list[tuple[str, bool]] = []
        self._lines: list[str] = []
        self._names: dict[Hashable, str] = {}
        self._even: set[str] = set()  # the values that are the same in all four lanes
        self._is_large = indices.stop - indices.start >= _OWN_KERNEL and not target.tensor.device.hardware.is_cpu

    def source(self, expression: Expression) -> dict[str, Hashable]:
        """The defines of `value`."""
        result = self._evaluate([expression])[expression]
        return {"KIND": expression.kind, "VALUE": self._take_lines(result)}

    def target(self, load: Load, indices: slice | None, may_be_wide: bool) -> dict[str, Hashable]:
        """The defines of `target`, which gives the addresses in y of four indices."""
        picked = self._evaluate([pick.place for pick in load.picks])
        span = bound_span(load, indices)
        self._tensors["y"] = load.tensor[span]
        wide = may_be_wide and self._access(load, picked) == "vector"
        address = self._address(load, picked, span.start, lanes=not wide)
        return {"WIDE": wide, "TARGET": self._take_lines(f"vec4u({address})")}

    def dispatch(self, name: str, grid: Sequence[int], defines: Mapping[str, Hashable], label: str) -> Dispatch:
        defines = {**defines, "FIELDS": tuple(self._params), "INPUTS": tuple(self._inputs)}
        fixed = self._fixed if self._is_large else ()
        return Dispatch(f"fused/{name}", grid, self._tensors, self._params, defines, fixed=fixed, label=label)

    def _take_lines(self, result: str) -> str:
        lines, self._lines, self._names, self._even = self._lines, [], {}, set()
        return "\n    ".join([*lines, f"return {result};"])

    def _evaluate(self, roots: Sequence[Expression]) -> dict[Expression, str]:
        names: dict[Expression, str] = {}
        for part in sorted(parts(*roots), key=lambda part: not isinstance(part, Number)):  # they need the parameters
            if isinstance(part, Number):
                names[part] = self._number(part)
            elif isinstance(part, Apply):
                operands = [names[operand] for operand in part.operands]
                text = formula(part.function, part.operands[-1].kind).format(*operands)
                names[part] = self._let(text, even=self._even.issuperset(operands))
            else:
                picks = tuple((names[pick.place], pick.size, pick.stride) for pick in part.picks)
                key = (part.tensor.allocation, part.tensor.offset, part.layout, picks)
                names[part] = self._names[key] = self._names.get(key) or self._load(part, names)
        return names

    def _let(self, text: str, even: bool) -> str:
        if text not in self._names:
            self._names[text] = f"v{len(self._lines)}"
            self._lines.append(f"let {self._names[text]} = {text};")
        if even:
            self._even.add(self._names[text])
        return self._names[text]

    def _param(self, value: int, fixed: bool = False) -> str:
        """Those for which a dispatch has no room are written into the text."""
        if len(self._params) == PARAMS_BYTES // 4:
            return f"{value:d}u"
        name = f"n{len(self._params)}"
        self._params[name] = value
        self._fixed += [name] * fixed
        return f"p.{name}"

    def _number(self, number: Number) -> str:
        return self._let(f"vec4(bitcast<{number.kind}>({self._param(bits(number.value, number.kind))}))", even=True)

    def _access(self, load: Load, names: Mapping[Expression, str]) -> str:
        """Whether four neighbours are one "vector", one element ("even"), or "apart"."""
        *outer, (size, stride) = load.layout.axes or [(1, 0)]
        if not stride and not outer and not load.picks:
            return "even"
        if not self._aligned or size % 4 or stride > 1 or any(names[p.place] not in self._even for p in load.picks):
            return "apart"
        moves = [load.layout.offset, *(stride for _, stride in outer), *(pick.stride for pick in load.picks)]
        return "even" if not stride else "apart" if any(move % 4 for move in moves) else "vector"

    def _load(self, load: Load, names: Mapping[Expression, str]) -> str:
        access, span, x = self._access(load, names), bound_span(load, self._indices), f"x{len(self._inputs)}"
        self._tensors[x] = load.tensor[span]
        self._inputs.append((x, access == "vector"))
        at = self._let(self._address(load, names, span.start, lanes=access == "apart"), even=False)
        loaded = {"vector": f"{x}[{at} / 4u]", "even": f"{load.kind}({x}[{at}])"}.get(access)
        loaded = loaded or f"vec4({', '.join(f'{x}[{at}.{lane}]' for lane in 'xyzw')})"
        return self._let(f"vec4<{load.kind}>({loaded})", even=access == "even")

    def _address(self, load: Load, names: Mapping[Expression, str], start: int, lanes: bool) -> str:
        """Of each lane, or of the first. The binding begins at `start`, so the offset may wrap round."""
        index, axes = "i" if lanes else "i.x", list(zip(load.layout.axes, load.layout.steps, strict=True))
        if len(axes) > 1 and not self._is_large:
            axes += [((1, 0), 1)] * (_SHARED_RANK - len(axes))
        offset = self._param((load.layout.offset - start) % 2**32)
        terms = [f"vec4u({offset})" if lanes else offset]
        for place, ((size, stride), step) in enumerate(axes):
            if stride or not self._is_large:
                digit = index if len(axes) == 1 else f"{index} / {self._param(step, fixed=True)}"
                digit += f" % {self._param(size, fixed=True)}" if place else ""
                terms.append(f"{digit} * {self._param(stride, fixed=True)}")
        for pick in load.picks:
            clamped = f"min(vec4u(max({names[pick.place]}, vec4i())), vec4u({self._param(pick.size - 1)}))"
            terms.append(f"{clamped}{'' if lanes else '.x'} * {self._param(pick.stride)}")
        return " + ".join(terms)
