"""What the loader does to the `for` loops of our own kernels, which all count in u32."""

import re
from collections.abc import Mapping

_STEP = re.compile(r"(for \(var (\w+) =[^;]*;[^;]*; )\2(?:\+\+| \+= ([^)]*))\)")
_COUNTED = re.compile(r"for \(var (\w+) = 0u; \1 < (\w+); \1\+\+\) \{")
_TILE_CONSTANT = re.compile(r"^const (\w+): u32 = (\d+);", re.M)
_BRACE = re.compile(r"[{}]")


def constants(values: Mapping[str, int], unroll: bool = True) -> str:
    """A tile's constants as WGSL. With `unroll`, the loops that they bound are written out."""
    return "\n".join(f"const {name}: u32 = {n};" if unroll else f"const {name} = {n}u;" for name, n in values.items())


def rolled(source: str) -> str:
    """For a CPU: hides the trip counts. Unrolled loops slow lavapipe's compiler down."""
    return _STEP.sub(lambda loop: f"{loop[1]}{loop[2]} = min({loop[2]} + {loop[3] or '1u'}, 0xfffffffeu))", source)


def unrolled(source: str) -> str:
    """Writes out each `for (var i = 0u; i < NAME; i++)` whose bound is declared as `const NAME: u32 = n;`.

    WGSL has no hint for it, and an array stays in registers only if no loop indexes it. The body must not `break`.
    """
    bounds = {name: int(value) for name, value in _TILE_CONSTANT.findall(source)}
    return _unrolled(re.sub(r"//.*", "", source), bounds)


def _unrolled(source: str, bounds: dict[str, int]) -> str:
    done, position = [], 0
    while loop := _COUNTED.search(source, position):
        counter, bound = loop.groups()
        if bound not in bounds:
            done.append(source[position : loop.end()])
            position = loop.end()
            continue
        end = _closing_brace(source, loop.end())
        body = _unrolled(source[loop.end() : end], bounds)
        done.append(source[position : loop.start()])
        done += [f"{{ let {counter} = {n}u;{body}}}" for n in range(bounds[bound])]
        position = end + 1
    return "".join([*done, source[position:]])


def _closing_brace(source: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(source, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise ValueError("A loop of the kernel is not closed.")
