"""The TPU compiler's estimates for one update of clips of 250,000 samples, against their targets.

    python benchmarks/tpu.py [base large large_v3 slices]

It needs the TPU compiler (the `plan` extra) and no TPU. Each row compiles for 5 to 15 minutes.

fairseq's times are recorded constants, which this script does not make: libtpu 0.0.21's estimates for fairseq 0.12.2.
The estimates leave out the sums between chips, so `slices` compares each chip's own work and says nothing of scaling.
"""

import json
import subprocess
import sys

from speechpt.cost.estimate import missing_packages

CLIPS = ["task.data=no_manifests", "task.max_sample_size=250000"]
ONE_DEVICE = {  # the slice, the config, fairseq's recorded ms, and the most ms and GiB of temporaries
    "base": ("v5e-8", "base", 156.6, 62, 2.8),
    "large": ("v5e-8", "large", 267.6, 135, None),
    "large_v3": ("v3-8", "large", 700.8, 311, None),
}


def plan(tpu: str, config: str, devices: int, *more: str) -> dict:
    flags = ["--tpu-type", tpu, "--tpu-cores", str(devices), "--config", config, "--json"]
    command = [sys.executable, "-m", "speechpt.plan", *flags, *CLIPS, f"optimization.micro_batches={devices}", *more]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(
        f"{config}, {result['shapes'][0]['rows']} clips on each of {devices} {tpu.partition('-')[0]}: "
        f"{result['step_ms']:.1f} ms, {result['gb_accessed']:.1f} GB accessed, {result['temporaries_gib']:.2f} GiB of "
        f"temporaries, {result['peak_gib']:.2f} GiB at the peak, MFU {result['mfu']:.0%}",
        *(f"  {ms:6.1f} ms {part}" for part, ms in result["parts_ms"].items()),
        sep="\n",
        flush=True,
    )
    return result


def row(name: str) -> bool:
    if name == "slices":
        one, *many = (plan(f"v5e-{max(8, n)}", "base", n, "model.encoder_layers=2") for n in (1, 8, 64))
        return all(abs(x[key] / one[key] - 1) <= 0.1 for x in many for key in ("step_ms", "peak_gib"))
    tpu, config, fairseq, most_ms, most_gib = ONE_DEVICE[name]
    result = plan(tpu, config, 1)
    print(f"  {fairseq / result['step_ms']:.2f} times as fast as fairseq's {fairseq} ms, a recorded estimate")
    return result["step_ms"] <= most_ms and (most_gib is None or result["temporaries_gib"] <= most_gib)


if __name__ == "__main__":
    if missing := missing_packages():
        sys.exit(
            f"This benchmark needs the TPU compiler, and this environment lacks {' and '.join(missing)}. "
            "In the checkout, run pip install '.[plan]'. Nothing was estimated."
        )
    met = {name: row(name) for name in sys.argv[1:] or [*ONE_DEVICE, "slices"]}
    print(*(f"{name}: target {'met' if ok else 'MISSED'}" for name, ok in met.items()), sep="\n")
    sys.exit(not all(met.values()))
