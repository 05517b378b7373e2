"""Check and time each of a GPU's forms against the plain model, with those that are not on by default."""

import gc
from typing import Any

from speechpt.backend.base import Backend
from speechpt.config.load import changed
from speechpt.config.schema import Config
from speechpt.diagnostics.gradients import check_gradient
from speechpt.diagnostics.report import Result, failure
from speechpt.diagnostics.speed import SpeedChecks
from speechpt.util.console import count, say

LAYERS = 2  # so that compiling takes about a minute
MICRO_BATCHES = 8  # at most
SECONDS = 2.0  # of timing, for each form
USUAL = {"common.kernels": "gpu", "common.compile": False, "common.cuda_options": None}
FORMS: dict[str, dict[str, Any]] = {
    "plain": {"common.kernels": "plain", "optimization.side_by_side": 1},
    "default": {},
    "compiled": {"common.compile": True},
}
ONLY_ON_A_GPU: dict[str, dict[str, Any]] = {
    "flash": {"common.cuda_options": "flash"},
    "autotune": {"common.cuda_options": "autotune"},
    "graphs": {"common.cuda_options": "graphs", "common.compile": True},
}
BASELINES = {"flash": "default", "autotune": "default", "graphs": "compiled"}
WORTHWHILE = 0.97  # of the baseline's time


def check_forms(config: Config, backend: Backend) -> Result:
    """Fail if a form that a run may take by itself is wrong. Advise those of the others that are right and faster."""
    if backend.ranks.count > 1:
        return Result(True, "not checked with several ranks. Run `speechpt doctor` on one GPU for that.")
    smaller = {
        "model.encoder_layers": min(LAYERS, config.model.encoder_layers),
        "optimization.micro_batches": min(MICRO_BATCHES, config.optimization.micro_batches),
    }
    forms = FORMS | (ONLY_ON_A_GPU if backend.device.type == "cuda" else {})
    times: dict[str, float] = {}
    found, ok = [], True
    for name, settings in forms.items():
        say(f"Checking the {name} form.")
        own = changed(config, smaller | USUAL | settings)
        try:
            if not (gradient := check_gradient(own, backend)).ok:
                found.append(f"{name} is WRONG ({gradient.detail})")
                ok &= name in ONLY_ON_A_GPU
                continue
            speed = SpeedChecks(own, backend, SECONDS)
            speed.check_step_time()
            times[name] = speed.step_ms or 0.0
            found.append(f"{name} {times[name]:,} ms")
        except Exception as error:  # a run goes on without a compiler that fails
            found.append(f"{name} does not run ({failure(error, config).detail})")
            ok &= name not in ("plain", "default")
        gc.collect()
    faster = [x for x, baseline in BASELINES.items() if x in times and times[x] < WORTHWHILE * times.get(baseline, 0)]
    advice = f". Set common.cuda_options={','.join(faster)}" if faster else ""
    return Result(ok, f"an update of {count(smaller['model.encoder_layers'], 'layer')}: {'; '.join(found)}{advice}")
