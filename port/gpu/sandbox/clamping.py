"""Clamps each index into storage or workgroup memory, also through pointers, and into locals whose type is written.

The offsets of subgroup matrices' loads and stores are not indices, and are left as they are.
"""

import re
from collections import ChainMap

from port.gpu.sandbox.source import Source, Type

Names = ChainMap[str, Type]

_CLAMP = "fn port_clamp(index: u32, length: u32) -> u32 { return min(index, length - 1u); }"
_VECTOR_OR_MATRIX = re.compile(r"(?:vec|mat)([234])(?:x([234]))?[fhiu]?")
_BEFORE_AN_EXPRESSION = ("return", "if", "while", "switch")


def clamp_indices(source: Source) -> None:
    source.appendix.append(_CLAMP)
    for opening in source.functions.values():
        body = source.find(opening, "{")
        _block(source, ChainMap(source.fields(opening), source.variables), body + 1, source.find(body + 1, "}"))


def _block(source: Source, outer: Names, at: int, end: int) -> None:
    """A name holds from the end of its declaration to that of its block, or of its `for` loop."""
    names, tokens = outer.new_child(), source.tokens
    while at < end:
        stop = at + 1
        if tokens[at] == "{":
            stop = source.find(at + 1, "}")
            _block(source, names, at + 1, stop)
        elif tokens[at] == "for":
            stop = source.find(source.find(at, "{") + 1, "}") + 1
            _block(source, names, at + 1, stop)
        elif tokens[at] in ("var", "let", "const"):
            name, stop = source.declared_at(at), source.find(at, ";")
            _block(source, names, name, stop)
            names[tokens[name]] = Type() if tokens[at] == "const" else _declared_type(source, names, name, stop)
        elif tokens[at] == "[":
            _clamp(source, names, at)
        at = stop


def _declared_type(source: Source, names: Names, name: int, end: int) -> Type:
    if source.tokens[name + 1] == ":":
        return source.type_at(name + 2, local=True)[0]
    if source.tokens[name + 2 : name + 4] == ["array", "<"] and source.tokens[end - 1] == ")":
        return source.type_at(name + 2, local=True)[0]
    return _type_between(source, names, name + 2, end)


def _clamp(source: Source, names: Names, bracket: int) -> None:
    base, start = _type_ending(source, names, bracket - 1)
    indexed, closing = _pointee(source, base), source.find(bracket + 1, "]")
    if length := _length(indexed):
        if closing == bracket + 2 and source.tokens[bracket + 1][0].isdigit():
            return  # the compiler checks it
    elif indexed.name == "array":
        length = f"arrayLength({'' if base.name == 'ptr' else '&'}{source.text(start, bracket)})"
    else:
        return
    source.after[bracket] += "port_clamp(u32("
    source.before[closing] += f"), u32({length}))"


def _length(kind: Type) -> str | None:
    small = _VECTOR_OR_MATRIX.fullmatch(kind.name)
    return small[1] if small else kind.length


def _pointee(source: Source, kind: Type) -> Type:
    """An index or a member goes through a pointer."""
    return source.resolved(kind.element) if kind.name == "ptr" and kind.element else kind


def _type_between(source: Source, names: Names, start: int, end: int) -> Type:
    """That of an expression which only names something, or points to it."""
    if source.tokens[start] in ("&", "*"):
        inner = _type_between(source, names, start + 1, end)
        return Type("ptr", element=inner) if source.tokens[start] == "&" else _pointee(source, inner)
    kind, first = _type_ending(source, names, end - 1)
    return kind if first == start else Type()


def _type_ending(source: Source, names: Names, last: int) -> tuple[Type, int]:
    """The type of the chain of names, members and indices that ends there, and where it starts."""
    tokens = source.tokens
    if tokens[last] == "]":
        base, start = _type_ending(source, names, source.find(last - 1, "[", -1) - 1)
        indexed = _pointee(source, base)
        if (small := _VECTOR_OR_MATRIX.fullmatch(indexed.name)) and small[2]:
            return Type(f"vec{small[2]}"), start
        return source.resolved(indexed.element or Type()), start
    if tokens[last] == ")":
        opening = source.find(last - 1, "(", -1)
        inner, before = _type_between(source, names, opening + 1, last), tokens[opening - 1]
        called = before.isidentifier() and before not in _BEFORE_AN_EXPRESSION
        cast = before == ">" and _VECTOR_OR_MATRIX.fullmatch(inner.name)  # or a comparison, which only reads
        return Type() if called or cast else inner, opening
    if tokens[last - 1] == ".":
        base, start = _type_ending(source, names, last - 2)
        struct = source.structs.get(_pointee(source, base).name)
        return Type() if struct is None else source.resolved(source.fields(struct)[tokens[last]]), start
    return source.resolved(names.get(tokens[last], Type())), last
