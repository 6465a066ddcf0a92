"""Turns a kernel under `layers/` into a pipeline.

A kernel is a Jinja2 template of WGSL with one entry point, `main`. It declares `var<storage, ...> name` and
`var<uniform> p: Params`; the loader numbers them, and the caller passes tensors and parameters by those names.
"""

import contextlib
import functools
import os
import re
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from port.errors import DeviceError
from port.gpu import loops, threads
from port.gpu.runtimes import create_pipeline, is_runtime_error
from port.io import note_input
from port.resources import shipped

PARAMS_BYTES = 256  # the stride of one dispatch's parameters in the shared uniform buffer

_BINDING = re.compile(
    r"^[ \t]*(?:@group\(\d+\)\s*@binding\(\d+\)\s*)?var<(storage|uniform)(?:,\s*(read|read_write))?>\s*(\w+)",
    re.M,
)
_PARAMS = re.compile(r"struct\s+Params\s*\{([^}]*)\}")
_FIELD = re.compile(r"(\w+)\s*:\s*(\w+)")
_CODES = {"u32": "I", "i32": "i", "f32": "f"}
# Dawn has only two threads of its own for this, and wgpu none. A driver's compiler takes a second for a large kernel.
_COMPILERS = ThreadPoolExecutor(min(16, os.cpu_count() or 1), "compiler")
with contextlib.suppress(AttributeError, RuntimeError):  # `atexit` would run only once the whole queue had compiled
    threading._register_atexit(_COMPILERS.shutdown, wait=False, cancel_futures=True)  # type: ignore[attr-defined]


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(shipped("layers")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals["constants"] = loops.constants
    return templates


def render(kernel: str | Path, context: Mapping[str, object]) -> str:
    """`kernel` is a name under `layers/`, without its suffix, or the path of any template."""
    if isinstance(kernel, Path):
        note_input(kernel)
        return _templates().from_string(kernel.read_text(encoding="utf-8")).render(context)
    return _templates().get_template(f"{kernel}.wgsl").render(context)


@contextlib.contextmanager
def _compiling(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_runtime_error(error):
            raise
        raise DeviceError(f"The kernel {name} does not compile on this device:\n{error}") from error


@dataclass(eq=False)
class Pipeline:
    """It compiles on another thread, or in `wait` if none has begun. `native` is None until `wait` has been called."""

    name: str
    create: Callable[[], Any]
    compiled: Future[Any]
    layout: Any
    tensors: tuple[str, ...]  # binding 0 holds the parameters; these follow
    written: frozenset[str]
    fields: tuple[str, ...]
    packer: struct.Struct
    native: Any = None

    def wait(self) -> Any:
        if self.native is None:
            with _compiling(self.name):
                self.native = self.create() if self.compiled.cancel() else self.compiled.result()
        return self.native


def build(native: Any, name: str, source: str, constants: Mapping[str, int]) -> Pipeline:
    """Compile rendered WGSL. Reads of the parameters in `constants` become literals."""
    source = re.sub(r"//.*", "", source)
    declared = _PARAMS.search(source)
    fields = dict(_FIELD.findall(declared[1])) if declared else {}
    if not set(fields.values()) <= set(_CODES):
        raise ValueError(f"{name}: the fields of Params must be u32, i32 or f32.")
    for field, value in constants.items():
        source = re.sub(rf"\bp\.{field}\b", f"{fields[field]}({value})", source)

    access: dict[str, str] = {}

    def number(match: re.Match[str]) -> str:
        space, mode, variable = match.groups()
        if space == "uniform":
            return f"@group(0) @binding(0) var<uniform> {variable}"
        access[variable] = mode or "read"
        return f"@group(0) @binding({len(access)}) var<storage, {access[variable]}> {variable}"

    source = _BINDING.sub(number, source)
    if re.search(r"\bf16\b", source) and "enable f16" not in source:
        source = "enable f16; " + source

    kinds = [{"type": "uniform", "has_dynamic_offset": True}]
    kinds += [{"type": "read-only-storage" if mode == "read" else "storage"} for mode in access.values()]
    entries = [{"binding": index, "visibility": "COMPUTE", "buffer": kind} for index, kind in enumerate(kinds)]
    with _compiling(name):
        layout = native.create_bind_group_layout(entries=entries)
        layouts = native.create_pipeline_layout(bind_group_layouts=[layout])
        module = native.create_shader_module(label=name, code=source)
        create = functools.partial(create_pipeline, native, name, layouts, module)
        compiled = threads.start(_COMPILERS, create)
    written = frozenset(variable for variable, mode in access.items() if mode == "read_write")
    packer = struct.Struct("<" + "".join(_CODES[kind] for kind in fields.values()))
    return Pipeline(name, create, compiled, layout, tuple(access), written, tuple(fields), packer)
