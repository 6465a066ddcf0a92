"""Starts a private Ray cluster on this computer, or joins one that is running."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from unittest import mock

from port.errors import DeviceError, InputError
from port.gpu.adapters import Adapter, list_adapters

LOCAL = "local"

_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this is what keeps Ray on the loopback interface
    "RAY_AUTH_MODE": "token",  # or this computer's other users could run code on it
}


def check_installed() -> None:
    if not find_spec("ray"):
        raise InputError("--ray needs Ray. Install it with `pip install 'worldport[ray]'`, or leave the flag out.")


def cards(runtime: str) -> list[Adapter]:
    """This computer's GPUs of the best kind, each once. A built-in GPU beside a card is not worth an actor."""
    adapters = [adapter for adapter in list_adapters(runtime) if not adapter.hardware.is_cpu]
    ways = [(adapter.runtime, adapter.hardware.backend, adapter.hardware.kind) for adapter in adapters]
    return [adapter for adapter, way in zip(adapters, ways, strict=True) if way == ways[0]]


def count_gpus(runtime: str) -> int:
    """Ray refuses more than CUDA_VISIBLE_DEVICES lists."""
    count, visible = len(cards(runtime)), os.environ.get("CUDA_VISIBLE_DEVICES")
    return count if visible is None else min(count, len(list(filter(None, visible.split(",")))))


@contextmanager
def connected(address: str, runtime: str) -> Iterator[None]:
    """The cluster at `address` or, for `LOCAL`, a new one that ends with the block."""
    with mock.patch.dict(os.environ, _PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex()} if address == LOCAL else {}):
        import ray

        try:
            if address == LOCAL:
                _start(count_gpus(runtime))
            else:
                _join(address)
            yield
        finally:
            ray.shutdown()


def _start(gpus: int) -> None:
    """Ray's API server asks the clouds' metadata addresses where it runs, even with the dashboard and the usage
    statistics off. No setting stops that and actors do not need the server, so it is not started. Ray looks for no
    accelerator whose count it is given, and only for a TPU would it ask another host.
    """
    import ray

    with (
        mock.patch("ray._private.node.Node.start_api_server"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # if Ray was imported before
    ):
        ray.init(
            LOCAL,
            num_cpus=0,  # else a spare process is started for each core
            num_gpus=gpus,
            resources={"TPU": 0},
            object_store_memory=128 << 20,  # only requests pass through it
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise DeviceError(
            f"Cannot join a Ray cluster at {address}: {error} Give the address that `ray start --head` printed, or "
            "--ray alone for a cluster on this computer."
        ) from error
