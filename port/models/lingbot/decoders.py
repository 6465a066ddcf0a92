"""Which decoder turns a run's latents into video: the checkpoint's Wan VAE, or a tiny one."""

from dataclasses import dataclass, replace
from pathlib import Path

from port.errors import CheckpointError, InputError
from port.models.lingbot.checkpoint import Checkpoint
from port.models.taehv.checkpoint import TinyWeights, read_decoder
from port.models.taehv.config import Variant

WAN, TINY = "wan", "tiny"  # as names of a decoder; the second is also its component's in a checkpoint

DecoderSource = str | Path | TinyWeights | None


@dataclass(frozen=True)
class DecoderUsed:
    """What a saved world says of a tiny decoder."""

    name: str
    fingerprint: str
    kind: Variant | None


def read_if_file(source: DecoderSource, kind: Variant | None = None) -> DecoderSource:
    """Reads a decoder that needs no checkpoint, so that a bad one is refused before that is downloaded."""
    if source is None or isinstance(source, TinyWeights) or source in (WAN, TINY):
        return source
    return TinyWeights.of(str(source), read_decoder(source, kind))


def with_decoder(checkpoint: Checkpoint, source: DecoderSource, kind: Variant | None = None) -> Checkpoint:
    """`source` is a file, "tiny" for the one that the checkpoint stores, or "wan". None changes nothing."""
    source = read_if_file(source, kind)
    if source == TINY:
        if TINY not in checkpoint.extras:
            raise CheckpointError(
                f"{checkpoint.name} stores no tiny decoder. Give --decoder the file taew2_1.safetensors, or store it "
                "with `port convert SRC --decoder FILE -o DIR`."
            )
        source = TinyWeights.of(f"The tiny decoder of {checkpoint.name}", checkpoint.extras[TINY], kind)
    if isinstance(source, TinyWeights):
        return replace(checkpoint, decoder=source)
    if kind is not None:
        raise InputError("--decoder-kind describes a tiny decoder. Give one with --decoder, or leave it out.")
    return replace(checkpoint, decoder=None) if source == WAN else checkpoint


def decoder_used(checkpoint: Checkpoint) -> DecoderUsed | None:
    tiny = checkpoint.decoder
    return DecoderUsed(tiny.name, tiny.fingerprint, tiny.variant) if tiny else None


def decoder_recipe(checkpoint: Checkpoint) -> str | dict[str, str | None]:
    """For a video's recipe. It leaves out a kind that a run finds out, or the first run's would differ."""
    tiny = checkpoint.decoder
    return {"fingerprint": tiny.fingerprint, "kind": tiny.stated_variant} if tiny else WAN


def adopt_decoder(checkpoint: Checkpoint, saved: DecoderUsed | None, path: Path) -> None:
    """A saved world holds the frames that its decoder carries, so only that one can go on. It also knows its kind."""
    tiny = checkpoint.decoder
    if saved is None:
        if tiny:
            raise InputError(f"{path} was saved with the Wan VAE's decoder. Resume it in a world with no `decoder`.")
    elif tiny and tiny.fingerprint == saved.fingerprint and tiny.variant in (None, saved.kind):
        tiny.variant = saved.kind
    else:
        raise InputError(
            f"{path} was saved with a tiny decoder: {saved.name} ({saved.fingerprint[:8]}, of the kind {saved.kind}). "
            "Resume it in a world with that `decoder`."
        )
