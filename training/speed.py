"""Two speed-ups for CUDA, `torch.compile` and CUDA graphs. If one fails, it says why and gives way."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Step = Callable[..., tuple[Tensor, ...]]


@dataclass
class Switches:
    compile: bool = False
    graphs: bool = False


switches = Switches()


def fused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compiles a pure function for each shape that it meets, while `switches.compile` is on."""
    compiled: Callable[Arguments, Result] | None = None

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        nonlocal compiled
        if not switches.compile:
            return function(*args, **kwargs)
        try:
            compiled = compiled or _compile(function)
            return compiled(*args, **kwargs)
        except Exception as error:  # the compiler's errors have no common class
            logger.warning("%s runs uncompiled: %s", function.__name__, _reason(error))
            compiled = function
            return function(*args, **kwargs)

    return call


@contextmanager
def uncompiled() -> Iterator[None]:
    """For shapes that are met too seldom to repay their compiling."""
    before, switches.compile = switches.compile, False
    try:
        yield
    finally:
        switches.compile = before


def prepare(step: Step, example: Sequence[Tensor]) -> Step:
    """Runs `step` a few times and returns its fastest form, whose results last until its next call.

    `step` may not draw random numbers, read a tensor on the host or make one there. While it is prepared,
    its first result must not change from call to call.
    """
    inputs = [tensor.clone() for tensor in example]
    with uncompiled():
        expected = step(*inputs)[0]
    try:
        torch.testing.assert_close(_warm_up(step, inputs), expected, rtol=0.1, atol=0.01)
    except Exception as error:  # a backward pass is compiled only now
        if not switches.compile:
            raise
        logger.warning("Nothing is compiled from here on: %s", _reason(error))
        switches.compile = False
        _warm_up(step, inputs)
    if not switches.graphs:
        return step
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    try:
        with torch.cuda.graph(graph):
            outputs = step(*inputs)
    except Exception as error:
        logger.warning("The step runs without a CUDA graph: %s", _reason(error))
        torch.cuda.set_stream(stream)
        _end_capture_of_random_numbers()
        return step

    def replay(*batch: Tensor) -> tuple[Tensor, ...]:
        for place, tensor in zip(inputs, batch, strict=True):
            place.copy_(tensor)
        graph.replay()
        return outputs

    return replay


def _compile(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    import torch._dynamo

    torch._dynamo.config.recompile_limit = 64
    return torch.compile(function, dynamic=False, options={"force_layout_optimization": True})


def _warm_up(step: Step, inputs: Sequence[Tensor]) -> Tensor:
    if not switches.graphs:
        return step(*inputs)[0]
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            result = step(*inputs)[0]
    torch.cuda.synchronize()
    return result


def _end_capture_of_random_numbers() -> None:
    """A failed capture leaves the generator refusing to draw, until some capture ends well."""
    scratch = torch.zeros(1, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        scratch.add_(1)


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:600]}"
