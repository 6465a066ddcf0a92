"""Errors that a user can act on. The command line prints them without a traceback and exits with status 2."""

import difflib
import traceback
from collections.abc import Iterable


class PortError(Exception):
    """Says what went wrong, where, and what to do next."""


class InputError(PortError):
    """A picture, prompt, camera path, setting or output path cannot be used."""


class CheckpointError(PortError):
    """Weights are missing, damaged or not those of a supported model."""


class GoldenError(PortError):
    """A dump is missing, damaged or stale."""


class DeviceError(PortError):
    """There is no usable GPU, or it cannot do what was asked."""


class OutOfMemoryError(DeviceError):
    """A buffer was refused, by the driver or by the budget."""


class UnsupportedError(PortError):
    """A model uses ops that the compiler lacks."""


class NonFiniteError(PortError):
    """A layer produced NaN or infinity."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to add to a message, if one of the known names is close."""
    return "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))


def release_frames(error: BaseException | None) -> None:
    """Gives back at once the GPU buffers that a failed call's frames hold.

    Left to the cycle collector, one that was lent to the runtime crashes Python as it exits.
    """
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__ or error.__cause__
