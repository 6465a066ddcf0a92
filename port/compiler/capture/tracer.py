"""Watches ATen's ops while a model runs on real tensors, and adds a node for each that depends on an input.

An op is lowered by its rule, or else by what PyTorch decomposes it to. Either is ordinary torch code, which is traced
in turn. The model itself always goes on with PyTorch's own result, whose strides and values are the true ones.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import HigherOrderOperator
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from port.compiler.capture.builder import Builder
from port.compiler.capture.memory import Memory, host_array, kind_of, saturated, shape_of, whole_storage
from port.compiler.graph import PRODUCTS
from port.errors import UnsupportedError

Rule = Callable[..., Any]
"""(tracer, PyTorch's result, *the op's arguments) -> the same result by simpler ops, or NotImplemented."""

paused: Callable[[], Any] = _disable_current_modes

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_SHAPE_ONLY = {f"{name}_like" for name in ("zeros", "ones", "full", "empty")} | {"is_same_size"}
_SHAPE_ONLY |= {f"new_{name}" for name in ("zeros", "ones", "full", "empty", "empty_strided")}
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_READ_UNSEEN = ("tensor_indices_or_sections", "batch_sizes")  # arguments whose memory C++ reads directly
_TO_NUMBER = ("__float__", "__int__", "__index__", "__complex__", "__bool__")
_TO_PYTHON = "takes a tensor's values to Python, as `if` and `.item()` do"
_BASIC_INDEX = (int, slice, type(None), type(...))
_DEEPEST = 8  # a decomposition may use its own op, once for each axis. One that goes on only leads back to it.
_WRAPPING = {torch.uint8: (0, 8), torch.int8: (128, 8), torch.int16: (32768, 16)}  # the offset and the bits
_ROUNDING = {
    torch.float16: "round_f16",
    torch.bfloat16: "round_bf16",
    torch.float8_e5m2: "round_e5m2",
    torch.float8_e4m3fn: "round_e4m3",
}


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


class Tracer(TorchDispatchMode):
    supports_higher_order_operators = True  # so that they arrive here, to be refused by name

    def __init__(self, rules: Mapping[str, Rule], named: Mapping[str, Tensor], main_type: torch.dtype) -> None:
        """`main_type` is that of the model's weights. The program's precision takes its place."""
        super().__init__()
        self.builder = Builder()
        self.memory = Memory(self.builder, named)
        self.escapes: list[int] = []  # unsupported nodes for values that left for Python
        self.overwritten: list[tuple[Tensor, Tensor]] = []  # storages older than the trace, and what they held
        self._rules, self._main_type = rules, main_type
        self._own: Any = WeakIdKeyDictionary()
        self._picked: Any = WeakIdKeyDictionary()  # storages that PyTorch would share, and `pick` has copied
        self._lowering: list[Any] = []  # the ops whose rules are running, outermost first

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Below autograd, ops such as linear and attention arrive whole."""
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd(), _Escapes(self), self:
            yield

    def varies(self, *values: Any) -> bool:
        return any(map(self.memory.varies, tensors_in(values)))

    def read(self, tensor: Tensor) -> int:
        with paused():
            return self.memory.read(tensor)

    def tensor_of(self, node: int, like: Tensor) -> Tensor:
        """A new tensor, with the values of `like`, that stands for the node."""
        with paused():
            tensor = like.clone(memory_format=torch.contiguous_format)
            self._own[tensor.untyped_storage()] = True
            self.memory.write(tensor, node)
        return tensor

    def emit(self, op: str, inputs: Sequence[Tensor | int], like: Tensor, **fields: Any) -> Tensor:
        """Adds a node whose values on the example are those of `like`."""
        with paused():
            nodes = [self.memory.read(x) if isinstance(x, Tensor) else x for x in inputs]
            measured = [*tensors_in(inputs[:3] if op in PRODUCTS else ()), like] if like.is_floating_point() else []
            fields.setdefault("peaks", tuple(map(peak, measured)))
            return self.tensor_of(self.builder.add(op, nodes, shape_of(like), kind_of(like), **fields), like)

    def escape(self, name: str, values: Any, how: str = _TO_PYTHON) -> None:
        """Any later op may depend on it, unseen, and so on what made its `values`."""
        inputs = [self.read(tensor) for tensor in tensors_in(values) if self.varies(tensor)]
        self.escapes.append(self.builder.unsupported(f"{name}, which {how}", inputs, (), "f32"))

    def pick(self, x: Tensor, parts: tuple[Any, ...], place: int) -> Tensor:
        """x[parts], where parts[place] is a tensor of no axes. PyTorch would take its value to Python."""
        picked = _choices(x, parts, place)[parts[place].reshape(1)][0]
        self._picked[x.untyped_storage()] = self._picked[picked.untyped_storage()] = True
        return picked

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, HigherOrderOperator):
            raise UnsupportedError(f"{func.name()}, in {self.builder.module}, cannot be compiled. Use other ops there.")
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        declared = zip(func._schema.arguments, args, strict=False)
        if self.varies([value for argument, value in declared if argument.name in _READ_UNSEEN]):
            self.escape(f"aten.{name}", args, "gives a shape that depends on a tensor's values")
        is_composite = _is_composite(func)
        varies = self.varies(args, kwargs) and name not in _SHAPE_ONLY
        is_random = torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name
        if is_composite and (varies or is_random) and (name not in self._rules or func._schema.is_mutable):
            with _step_by_step() if name in _RECURRENT else nullcontext(), self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
            return self._update(func, args, kwargs, varies or is_random, is_random)
        result = func(*args, **kwargs)
        given = {
            id(tensor.untyped_storage()) for tensor in tensors_in((args, kwargs)) if tensor.layout == torch.strided
        }
        fresh = [x for x in tensors_in(result) if x.layout == torch.strided and id(x.untyped_storage()) not in given]
        for tensor in tensors_in(result) if name == "lift_fresh" else fresh:
            self._own[tensor.untyped_storage()] = True
            if "empty" in name:
                whole_storage(tensor).zero_()
        if varies and torch.Tag.data_dependent_output in func.tags:
            self.escape(f"aten.{name}", args)
        elif is_random and not is_composite:
            self._refuse(func, (), fresh)
        elif varies and self._is_shaped_by_values(func, args):
            self.escape(f"aten.{name}", args, "gives a shape that depends on a tensor's values")
        elif varies and any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors_in(result)):
            self.escape(f"aten.{name}", args, "gives a tensor that is not dense")
        elif varies and any(tensor.numel() for tensor in fresh):
            self._lower(func, args, kwargs, result)
        return result

    def _is_shaped_by_values(self, func: Any, args: Any) -> bool:
        if func.overloadpacket is torch.ops.aten.index:
            return self.varies([index for index in tensors_in(args[1]) if index.dtype in (torch.bool, torch.uint8)])
        return torch.Tag.dynamic_output_shape in func.tags and func.overloadpacket is not torch.ops.aten.one_hot

    def _lower(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        self._lowering.append(func)
        try:
            with self:
                lowered = self._rewritten(func, args, kwargs, result)
                if lowered is NotImplemented:
                    self._refuse(func, (args, kwargs), tensors_in(result))
                    return
                for tensor, own in zip(tree_leaves(result), tree_leaves(lowered), strict=False):
                    if isinstance(tensor, Tensor) and tensor.numel():
                        self._bind(func, tensor, own)
        finally:
            self._lowering.pop()

    def _bind(self, func: Any, tensor: Tensor, own: Tensor | None) -> None:
        if own is None or own.shape != tensor.shape or own.is_complex() != tensor.is_complex():
            self._refuse(func, (), [tensor])  # a further result that inference seldom reads
            return
        node = self.read(own if kind_of(own) == kind_of(tensor) else own.to(tensor.dtype))
        with paused():
            self.memory.write(tensor, self._rounded(self._wrapped(node, tensor), tensor))

    def _rounded(self, node: int, like: Tensor) -> int:
        """Short floats are held in f32. As in PyTorch, an op's result is rounded, and not the steps towards it."""
        is_short = like.is_floating_point() and like.dtype.itemsize < 4
        if not is_short or like.dtype == self._main_type or len(self._lowering) > 1:
            return node
        if like.dtype not in _ROUNDING:
            return self.builder.unsupported(f"rounding to {like.dtype}", [node], shape_of(like), "f32")
        return self.builder.add("apply", [node], shape_of(like), "f32", name=_ROUNDING[like.dtype])

    def _wrapped(self, node: int, like: Tensor) -> int:
        """Short integers are held in 32 bits, and must overflow as they would in their own. Long ones must fit."""
        if like.dtype == torch.int64 and saturated(host_array(like)) is None:
            return self.builder.unsupported("an integer beyond 32 bits", [node], shape_of(like), "i32")
        if like.dtype not in _WRAPPING:
            return node
        offset, bits = _WRAPPING[like.dtype]
        for function, value in (("add", offset), ("bitwise_and", 2**bits - 1), ("sub", offset)):
            number = self.builder.add("full", (), (), "i32", value=value)
            node = self.builder.add("apply", [node, number], shape_of(like), "i32", name=function) if value else node
        return node

    def _rewritten(self, func: Any, args: Any, kwargs: Any, result: Any) -> Any:
        lowered, name = NotImplemented, str(func.overloadpacket).removeprefix("aten.")
        if name in self._rules:
            lowered = self._rules[name](self, result, *args, **kwargs)
        if lowered is not NotImplemented or self._lowering.count(func) > _DEEPEST:
            return lowered
        if _is_composite(func):
            return func._op_dk(_COMPOSITE, *args, **kwargs)
        decomposition = decomposition_table.get(func) or getattr(func, "impl_aten", None)
        with suppress(NotImplementedError):
            return decomposition(*args, **kwargs) if decomposition else NotImplemented
        return NotImplemented

    def _refuse(self, func: Any, arguments: Any, results: Sequence[Tensor]) -> None:
        """It fails the compilation only if a result needs it, and no override takes its place."""
        name = str((self._lowering or [func])[0].overloadpacket)
        if torch.Tag.nondeterministic_seeded in func.tags:
            name += ", which draws random numbers (pass them as an input)"
        with paused():
            inputs = [self.memory.read(tensor) for tensor in tensors_in(arguments) if self.memory.varies(tensor)]
            for tensor in results:
                self.memory.write(tensor, self.builder.unsupported(name, inputs, shape_of(tensor), kind_of(tensor)))

    def _update(self, func: Any, args: Any, kwargs: Any, varies: bool, is_random: bool) -> Any:
        """An op in place, or with `out=`, is its plain twin and a write."""
        declared = func._schema.arguments
        named = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
        written = [argument.name for argument in declared if argument.alias_info and argument.alias_info.is_write]
        targets = tensors_in([named.get(name) for name in written])
        for target in targets:
            self._before_writing(target)
        values: list[Tensor] = []
        if varies and not is_random:
            with self:
                values = tensors_in(_plain_twin(func, args, {k: v for k, v in kwargs.items() if k not in written}))
                values = [value.to(target.dtype) for value, target in zip(values, targets, strict=False)]
        nodes = [self.memory.read(value) for value in values]
        result = func(*args, **kwargs)
        if varies and len(nodes) < len(targets):
            self._refuse(func, (), targets)
        for target, node in zip(targets, nodes, strict=False):
            self.memory.write(target, node)
        for target in targets:
            self.memory.forget_constant(target)
        return result

    def _before_writing(self, target: Tensor) -> None:
        if target.untyped_storage() in self._picked:
            self.escape("an update in place", (), "reaches a view that a tensor's value chose")
        if target.untyped_storage() not in self._own:
            self._own[target.untyped_storage()] = True
            self.overwritten.append((whole_storage(target), whole_storage(target).clone()))

    def adopt(self, tensor: Tensor) -> int:
        """Makes it an input."""
        node = self.builder.add("input", (), shape_of(tensor), kind_of(tensor))
        self.memory.write(tensor, node)
        return node


def _is_composite(func: Any) -> bool:
    """Whether C++ defines it by other ops. The op's own method also counts kernels in Python, which `_op_dk` lacks."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE)


@contextmanager
def _step_by_step() -> Iterator[None]:
    """Keeps a recurrent layer from the libraries that would run all its steps as one op."""
    libraries: list[Any] = [torch.backends.mkldnn, torch.backends.cudnn]
    with ExitStack() as stack:
        for library in libraries:
            stack.callback(setattr, library, "enabled", library.enabled)
            library.enabled = False
        yield


def peak(tensor: Tensor) -> float:
    return float(torch.stack(torch.aminmax(tensor)).float().abs().max().nan_to_num(torch.inf, torch.inf))


def _plain_twin(func: Any, args: Any, kwargs: Any) -> Any:
    name = func.overloadpacket.__name__
    if name == "copy_":
        return args[1].to(args[0].dtype).expand(args[0].shape)
    if name in ("fill_", "zero_"):
        return torch.as_tensor(args[1] if args[1:] else 0, dtype=args[0].dtype, device=args[0].device).expand(
            args[0].shape
        )
    name = {"_index_put_impl_": "index_put", "__ilshift__": "__lshift__", "__irshift__": "__rshift__"}.get(name, name)
    is_in_place = name.endswith("_") and not name.endswith("__")
    has_twin = name != func.overloadpacket.__name__ or is_in_place or any(a.is_out for a in func._schema.arguments)
    twin = getattr(getattr(torch.ops, func.namespace), name[:-1] if is_in_place else name, None) if has_twin else None
    return twin(*args[: 4 if name == "index_put" else None], **kwargs) if twin else None


class _Escapes(TorchFunctionMode):
    """The ways to Python that pass no ATen op."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, tracer = getattr(func, "__name__", ""), kwargs or {}, self._tracer
        if func in (torch.autograd.grad, torch.autograd.backward, Tensor.backward):
            try:
                return func(*args, **kwargs)  # as a part of torch.func.grad, which keeps its own tape
            except RuntimeError as error:
                module = tracer.builder.module
                raise UnsupportedError(f"Autograd, in {module}, cannot be compiled. Use torch.func.grad.") from error
        if name in ("__repr__", "__format__"):
            with paused():
                return func(*args, **kwargs)
        if name in ("tolist", "numpy", "__array__", "__dlpack__", *_TO_NUMBER):
            if tracer.varies(args[0]):
                tracer.escape(name, args)
            with paused():
                return func(*args, **kwargs)
        if name in ("__getitem__", "__setitem__") and args[0].numel():
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            others = [place for place, part in enumerate(parts) if not isinstance(part, _BASIC_INDEX)]
            if len(others) == 1 and _is_one_integer(parts[others[0]]) and tracer.varies(parts[others[0]]):
                if name == "__getitem__":
                    return tracer.pick(args[0], parts, others[0])
                return func(_choices(args[0], parts, others[0]), parts[others[0]].reshape(1), args[2])
        if tracer.varies(_read_as_numbers(name, args, kwargs)):
            tracer.escape(name, (args, kwargs), "reads a list of tensors as numbers (use torch.stack)")
        return func(*args, **kwargs)


def _choices(x: Tensor, parts: tuple[Any, ...], place: int) -> Tensor:
    """A view of x[parts] for every value of parts[place], along a first axis."""
    whole, none = (x[(*parts[:place], part, *parts[place + 1 :])] for part in (slice(None), slice(0)))
    return whole.movedim(next(axis for axis in range(whole.ndim) if whole.shape[axis] != none.shape[axis]), 0)


def _is_one_integer(part: Any) -> bool:
    return isinstance(part, Tensor) and not part.ndim and part.dtype in (torch.int32, torch.int64)


def _read_as_numbers(name: str, args: Any, kwargs: Any) -> list[Any]:
    """The lists of which this call makes a tensor."""
    if name in ("__getitem__", "__setitem__"):
        parts = args[1] if isinstance(args[1], tuple) else args[1:2]
        lists = [part for part in parts if isinstance(part, list | tuple)]
        return [tensor for tensor in tensors_in(lists) if tensor.numel() == 1]
    if name in ("tensor", "as_tensor", "asarray", "new_tensor", "new"):
        return [data for data in (*args, *kwargs.values()) if isinstance(data, list | tuple)]
    return []
