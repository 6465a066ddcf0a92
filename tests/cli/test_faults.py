"""A run that stops midway keeps its finished chunks, and leaves an earlier output alone."""

import resource
import signal
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from port.errors import DeviceError
from port.io import encoders
from tests.cli.harness import picture, read_video

formats = pytest.mark.parametrize("suffix", [".mp4", ".gif", ".npy"])


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def at_chunk(wanted, fault):
    return lambda index: fault() if index == wanted else None


def lose_device():
    raise DeviceError("The GPU was lost.")


def outputs():
    return sorted(path.name for path in Path().iterdir() if path.is_file())


def assert_kept(result, path, frames):
    assert result.stderr.endswith(f"The {frames} finished frames are a playable video: {path}\n")
    video = read_video(path)
    assert len(video) == frames
    assert np.abs(video[-1].astype(int) - picture(phase=frames - 1)).mean() < 4


@contextmanager
def restored_file_size_limit():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@formats
@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), 130, "Interrupted."),
        (lambda: signal.raise_signal(signal.SIGTERM), 130, "Interrupted."),
        (lose_device, 2, "Error: The GPU was lost."),
    ],
    ids=["ctrl-c", "kill", "lost device"],
)
def test_finished_chunks_are_kept(studio, suffix, fault, status, message):
    Path(f"out{suffix}").write_text("an earlier video")
    studio.before_chunk = at_chunk(2, fault)
    result = studio.run("-o", f"out{suffix}", "--save-latents", "z.safetensors")
    assert result.exit_code == status
    assert result.stderr.startswith(message)
    assert_kept(result, f"out.partial{suffix}", 13)
    assert Path(f"out{suffix}").read_text() == "an earlier video"
    assert outputs() == sorted([f"out{suffix}", f"out.partial{suffix}"])


@formats
def test_a_full_disk(studio, suffix):
    """The kernel refuses to let the file grow by more than a part of the third chunk."""
    with restored_file_size_limit() as limit:
        studio.before_chunk = at_chunk(2, lambda: limit(next(Path().glob("out.partial.*")).stat().st_size + 50))
        result = studio.run("-o", f"out{suffix}")
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: File too large: out{suffix}. Free some space")
    assert_kept(result, f"out.partial{suffix}", 13)
    assert outputs() == [f"out.partial{suffix}"]


@formats
def test_ctrl_c_while_a_chunk_is_written_lets_it_finish(studio, monkeypatch, suffix):
    write_at = encoders._write_at

    def interrupted_write(*arguments):
        signal.raise_signal(signal.SIGINT)
        return write_at(*arguments)

    studio.before_chunk = at_chunk(1, lambda: monkeypatch.setattr(encoders, "_write_at", interrupted_write))
    assert_kept(studio.run("-o", f"out{suffix}"), f"out.partial{suffix}", 13)


@formats
def test_a_failure_before_the_first_chunk_leaves_nothing(studio, suffix):
    studio.before_chunk = at_chunk(0, lose_device)
    result = studio.run("-o", f"out{suffix}", "--save-latents", "z.safetensors")
    assert (result.exit_code, result.stderr, outputs()) == (2, "Error: The GPU was lost.\n", [])


def test_an_earlier_partial_video_is_kept_too(studio):
    for chunk in (3, 1):
        studio.before_chunk = at_chunk(chunk, lose_device)
        result = studio.run()
    assert_kept(result, "out.partial-2.npy", 5)
    assert len(read_video("out.partial.npy")) == 21


def test_what_a_failed_call_held_is_released_at_once(studio):
    """Dawn's bindings crash the interpreter if the cycle collector frees the buffer of a failed upload."""
    held = []

    def fail(index):
        upload = np.zeros(4)
        held.append(weakref.ref(upload))
        lose_device()

    studio.before_chunk = fail
    result = studio.run()
    assert (result.exit_code, held[0]()) == (2, None)
