"""Has a kernel's invocations zero its workgroup memory together, before its own first statement."""

from port.gpu.sandbox.source import Source, Type

_INDEX = "local_invocation_index"


def zero_workgroup_memory(source: Source) -> None:
    used = [name for name in source.in_workgroup if source.tokens.count(name) > 1]
    if not used:
        return
    main = source.functions["main"]
    zeroing = " ".join(_zero(source, name, source.variables[name], 0) for name in used)
    parameters = "port_thread: u32, port_threads: u32"
    source.appendix.append(f"fn port_zero({parameters}) {{ {zeroing} workgroupBarrier(); }}")
    source.appendix.append(f"fn port_size() -> u32 {{ return {_workgroup_size(source, main)}; }}")
    source.after[source.find(main, "{")] += f" port_zero({_invocation_index(source, main)}, port_size());"


def _zero(source: Source, place: str, kind: Type, depth: int) -> str:
    """The invocations share the outermost arrays. The first one does what is in none."""
    kind = source.resolved(kind)
    if kind.name == "array" and kind.element:
        i, (first, step) = f"port_{depth}", ("0u", "1u") if depth else ("port_thread", "port_threads")
        body = _zero(source, f"{place}[{i}]", kind.element, depth + 1)
        return f"for (var {i} = {first}; {i} < u32({kind.length}); {i} += {step}) {{ {body} }}"
    if kind.name in source.structs:
        fields = source.fields(source.structs[kind.name])
        return " ".join(_zero(source, f"{place}.{name}", field, depth) for name, field in fields.items())
    store = f"atomicStore(&{place}, 0);" if kind.name == "atomic" else f"{place} = {kind.text}();"
    return store if depth else f"if port_thread == 0u {{ {store} }}"


def _workgroup_size(source: Source, main: int) -> str:
    at = max(place for place in range(main) if source.tokens[place] == "workgroup_size") + 1
    sides = []
    while source.tokens[at] != ")" and source.tokens[at + 1] != ")":
        start, at = at + 1, source.find(at + 1, ",)")
        sides.append(f"u32({source.text(start, at)})")
    return " * ".join(sides)


def _invocation_index(source: Source, main: int) -> str:
    """A built-in may be asked for only once: as a parameter, or as a member of one. If it is not, it is added."""
    if name := _named_index(source, main):
        return name
    for parameter, kind in source.fields(main).items():
        struct = source.structs.get(source.resolved(kind).name)
        if struct is not None and (name := _named_index(source, struct)):
            return f"{parameter}.{name}"
    source.after[main] += f"@builtin({_INDEX}) port_thread: u32, "
    return "port_thread"


def _named_index(source: Source, opening: int) -> str | None:
    tokens = source.tokens
    for at in range(opening, source.find(opening + 1, ")}")):
        if tokens[at] == _INDEX and tokens[at - 2] == "builtin":
            return tokens[tokens.index(":", at) - 1]
    return None
