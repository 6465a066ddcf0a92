"""Runs the reference from inputs to video under a recorder."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from port.errors import DeviceError
from port.models.lingbot.reference.inputs import Inputs
from port.models.lingbot.reference.pipeline import ChunkNoise, Reference, to_bytes
from port.models.lingbot.reference.quantized import quantized_twin
from port.models.wan_vae.reference import Stream
from port.reference.arithmetic import ARITHMETICS, RoundedToF16, true_f32
from port.reference.recorder import Recorder, Sink, Twin, noises

Value = TypeVar("Value")


@dataclass(frozen=True)
class Plan:
    """`keeps` is asked about each module at each place in the run, and about `rollout` and the VAE's `state`."""

    keeps: Callable[[str, Mapping[str, int]], bool]
    whole_runs: Sequence[str]  # the precisions whose noise is measured from inputs to video
    vae_frames: int  # the first latent frames, for which the VAE's state and unrounded pixels are stored
    largest_state: int  # the most values stored of one layer's carried frames


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise DeviceError(f"PyTorch cannot run float64 on {name!r} ({cause}). Use cpu or cuda.") from error
    return device


class GoldenRun:
    """One recorded run in f32. Unrecorded runs in other arithmetics keep step with it, and give the rollout's noise."""

    def __init__(
        self, reference: Reference, inputs: Inputs, sink: Sink, plan: Plan, say: Callable[[str], None]
    ) -> None:
        self._reference, self._inputs, self._plan, self._say = reference, inputs, plan, say
        self._recorder: Recorder = Recorder(sink, lambda name: plan.keeps(name, self._recorder.where), measure=True)

    def run(self, given: Mapping[str, np.ndarray], noise: ChunkNoise) -> dict[str, float]:
        """Stores `given` as the module `inputs`, then the run. Returns every module's peak magnitude."""
        self._recorder.note("inputs", {f"out.{name}": torch.tensor(array) for name, array in given.items()})
        try:
            with torch.no_grad(), true_f32():
                text, texts = self._encode_text()
                condition, conditions = self._encode_image()
                twin = quantized_twin(self._reference.dit)
                latents = self._denoise(twin, text, condition, noise)
                if self._plan.keeps("vae.decode", {}) or self._plan.keeps("rollout", {}):
                    videos = self._decode(latents)
                if self._plan.keeps("rollout", {}):
                    self._note_rollout(twin, latents, videos, texts, conditions, noise)
        except torch.OutOfMemoryError as error:
            raise DeviceError(
                "PyTorch ran out of GPU memory. Use a smaller --max-area, fewer --blocks, or --torch-device cpu."
            ) from error
        return self._recorder.peaks()

    def _encode_text(self) -> tuple[Tensor, dict[str, Tensor]]:
        self._say("Text encoder")
        with self._recorder.watching(self._reference.text, "text", "text."):
            text = self._reference.encode_text(self._inputs)
        others = {}
        if self._plan.keeps("rollout", {}):
            others = self._in_other_arithmetics("Text encoder", lambda _: self._reference.encode_text(self._inputs))
        del self._reference.text
        return text, others

    def _encode_image(self) -> tuple[Tensor, dict[str, Tensor]]:
        self._say("VAE encoder")
        reference, vae = self._reference, self._reference.vae
        with self._placing(vae.encoder, _frames()), self._recorder.watching(vae, "vae", "vae."):
            condition = reference.encode_image(self._inputs)
        if self._plan.keeps("vae.encode", {}):
            self._start_stream(
                "encoder", lambda stream: vae.encode(self._inputs.condition_clip(reference.like), stream)
            )
        others = {}
        if self._plan.keeps("vae.encode", {}) or self._plan.keeps("rollout", {}):
            others = self._in_other_arithmetics("Condition", lambda _: reference.encode_image(self._inputs))
        self._note_half("vae.encode", self._inputs.image, condition, others)
        return condition, others

    def _denoise(self, twin: Twin, text: Tensor, condition: Tensor, noise: ChunkNoise) -> list[Tensor]:
        reference, recorder, settings = self._reference, self._recorder, self._inputs.settings
        chunks, passes = self._inputs.sizes.latent_frames // settings.chunk_size, len(settings.timestep_indices) + 1
        places = ({"chunk": chunk, "step": step} for chunk in range(chunks) for step in range(passes))
        latents = []
        with (
            self._placing(reference.plucker, ({"chunk": chunk} for chunk in range(chunks))),
            self._placing(reference.dit, places),
            reference.dit.register_forward_pre_hook(partial(self._keep_in_step, twin)),
            recorder.with_twin(twin, "dit"),
            recorder.watching(reference.plucker, "plucker"),
            recorder.watching(reference.dit, "dit"),
            recorder.watching(reference.sampler, "sampler"),
        ):
            for chunk in reference.denoise(self._inputs, text, condition, noise):
                latents.append(chunk)
                self._say(f"DiT: chunk {len(latents)} of {chunks} done")
        return latents

    def _keep_in_step(self, twin: Twin, _: nn.Module, args: tuple[Any, ...]) -> None:
        """The twin builds its cache from the same passes as a replay does. The recorder runs it in those it stores."""
        if self._recorder.wanted("patch_embedding") and not self._recorder.wanted("dit"):
            with RoundedToF16():
                twin.root(*args)

    def _decode(self, latents: list[Tensor]) -> list[Tensor]:
        self._say("VAE decoder")
        vae, start = self._reference.vae, torch.cat(latents, dim=1)[:, : self._plan.vae_frames]
        with self._placing(vae.conv2, _frames()), self._recorder.watching(vae, "vae", "vae."):
            videos = self._videos(latents)
        if self._plan.keeps("vae.decode", {}):
            self._note_half("vae.decode", start, *self._start_stream("decoder", partial(vae.decode, start)))
        return videos

    def _note_rollout(
        self,
        twin: Twin,
        latents: list[Tensor],
        videos: list[Tensor],
        texts: Mapping[str, Tensor],
        conditions: Mapping[str, Tensor],
        noise: ChunkNoise,
    ) -> None:
        def by_chunk(latents: list[Tensor], videos: list[Tensor]) -> list[dict[str, Tensor]]:
            return [{"out.latents": z, "out.video": video} for z, video in zip(latents, videos, strict=True)]

        def rest_of_run(key: str, reference: Reference = self._reference) -> list[dict[str, Tensor]]:
            chunks = list(reference.denoise(self._inputs, texts[key], conditions[key], noise))
            return by_chunk(chunks, self._videos(chunks))

        others = self._in_other_arithmetics("Rollout", rest_of_run)
        self._say(f"Rollout: measuring the noise of {twin.precision}")
        quantized = copy.copy(self._reference)
        vars(quantized)["dit"] = twin.root
        with RoundedToF16():
            others[twin.precision] = rest_of_run("f16", quantized)
        for index, tensors in enumerate(by_chunk(latents, videos)):
            self._note_measured("rollout", {"chunk": index}, tensors, {key: run[index] for key, run in others.items()})

    def _note_half(self, name: str, given: Tensor, result: Tensor, others: Mapping[str, Tensor]) -> None:
        """A half of the VAE over several frames, from an empty stream."""
        measured = dict.fromkeys(("isolated", "accumulated"), noises(result, others))
        self._recorder.note(name, {"in.0": given, "out": result}, {"out": measured})

    def _start_stream(
        self, half: str, frames: Callable[[Stream], Iterator[Tensor]]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Runs the first latent frames in every arithmetic, and stores what the layers carry after each."""
        name = f"vae.{half}.state"
        slots = {layer: f"out.{path}" for path, layer in self._reference.vae.get_submodule(half).named_modules()}

        def run(_: str = "") -> tuple[Tensor, list[dict[str, Tensor]]]:
            stream: Stream = {}
            results, states = [], []
            for result in itertools.islice(frames(stream), self._plan.vae_frames):
                results.append(result)
                states.append(
                    {slots[k]: past for k, past in stream.items() if past.numel() <= self._plan.largest_state}
                )
            return torch.cat(results, dim=1), states

        (result, states), others = run(), self._in_other_arithmetics(f"VAE {half}", run)
        for frame, state in enumerate(states):
            if self._plan.keeps(name, {"frame": frame}):
                self._note_measured(name, {"frame": frame}, state, {key: run[1][frame] for key, run in others.items()})
        return result, {key: run[0] for key, run in others.items()}

    def _note_measured(
        self,
        name: str,
        where: dict[str, int],
        tensors: Mapping[str, Tensor],
        others: Mapping[str, Mapping[str, Tensor]],
    ) -> None:
        """`others` are the same tensors from the run in each other arithmetic."""
        measured = {
            slot: {"accumulated": noises(golden.float(), {key: run[slot] for key, run in others.items()})}
            for slot, golden in tensors.items()
        }
        self._recorder.where = where
        self._recorder.note(name, tensors, measured)
        self._recorder.where = {}

    def _videos(self, latents: list[Tensor]) -> list[Tensor]:
        stream: Stream = {}
        return [torch.cat([to_bytes(piece) for piece in self._reference.vae.decode(z, stream)]) for z in latents]

    def _in_other_arithmetics(self, what: str, work: Callable[[str], Value]) -> dict[str, Value]:
        results = {}
        for key in self._plan.whole_runs:
            self._say(f"{what}: measuring the noise of {key}")
            with ARITHMETICS[key]():
                results[key] = work(key)
        return results

    @contextmanager
    def _placing(self, module: nn.Module, places: Iterator[dict[str, int]]) -> Iterator[None]:
        """Each call of the module moves the recorder on to the next place."""

        def advance(*_: Any) -> None:
            self._recorder.where = next(places)

        with module.register_forward_pre_hook(advance):
            yield
        self._recorder.where = {}


def _frames() -> Iterator[dict[str, int]]:
    return ({"frame": frame} for frame in itertools.count())
