"""Prints each quality's rate and peak memory as a Markdown table, measured as `port bench e2e` does, in one process."""

import argparse
import itertools
import json
from pathlib import Path

from port.gpu import open_device
from port.models.lingbot.bench import e2e
from port.models.lingbot.config import QUALITIES, Settings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--preset", default="1.3b")
parser.add_argument("--runtime", nargs="+", default=["auto"])
parser.add_argument("--precision", nargs="+", default=["int8", "f16"])
parser.add_argument("--decoder", nargs="+", default=["tiny", "wan"])
parser.add_argument("--quality", nargs="+", default=list(reversed(QUALITIES)))
parser.add_argument("--chunks", type=int, default=11)
parser.add_argument("--json", type=Path, help="for the whole reports, with their profiles")
flags = parser.parse_args()

checkpoint, reports = e2e.drawn(e2e.preset_checkpoint(flags.preset, small_text_encoder=True)), []
for runtime in flags.runtime:
    device = open_device(None, runtime)
    print(f"\n{device.adapter.name}, {device.adapter.runtime}, {device.kernels} kernels\n")
    print("| Quality | Precision | Decoder | Size | Frames a second | Peak GiB |\n|---|---|---|---|---|---|")
    for precision, decoder, quality in itertools.product(flags.precision, flags.decoder, flags.quality):
        model = e2e.with_any_decoder(checkpoint, decoder, None)
        settings = Settings(quality=quality).over(model.defaults)
        report = e2e.time_pipeline(model, device, precision, settings, flags.chunks)
        rate, peak = 4 * settings.chunk_size / report["seconds_per_chunk"], report["peak_gpu_bytes"] / 2**30
        size = f"{report['width']}×{report['height']}"
        print(f"| {quality} | {precision} | {decoder} | {size} | {rate:.1f} | {peak:.2f} |", flush=True)
        reports.append({"kernels": device.kernels, "precision": precision, **report})
        if flags.json:
            flags.json.write_text(json.dumps(reports, indent=1), encoding="utf-8")
