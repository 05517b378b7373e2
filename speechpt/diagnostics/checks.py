"""Open the devices and run every check in turn."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from speechpt.backend.base import Backend
from speechpt.backend.ranks import Ranks
from speechpt.config.schema import Config
from speechpt.diagnostics.forms import check_forms
from speechpt.diagnostics.gradients import check_gradient
from speechpt.diagnostics.machine import check_hosts, check_row_order, check_save_dir, check_versions
from speechpt.diagnostics.objectives import for_ctc, for_pretraining
from speechpt.diagnostics.report import Report, Result, failure, run_on_every_rank
from speechpt.diagnostics.speed import SpeedChecks
from speechpt.errors import JobError
from speechpt.train.watchdog import Watchdog
from speechpt.util.console import say

ON_THE_DEVICES = ("row_order", "gradient", "ctc_gradient", "step_time", "recompiles", "loader")


@contextmanager
def run_checks(
    config: Config, device: str | None, open_backend: Callable[[], Backend]
) -> Iterator[tuple[Report, bool]]:
    """Yield the report, and whether this rank is the one to print it. The other ranks wait until it has."""
    report = Report()
    ranks = Ranks()

    def run(name: str, check: Callable[[], Result]) -> None:
        say(f"Checking {name}.")
        with Watchdog(config.common.stall_minutes, ranks):
            try:
                report.checks[name] = run_on_every_rank(check, ranks, config)
            except JobError as error:  # a rank has died
                report.checks[name] = failure(error, config)

    run("versions", partial(check_versions, device))
    try:
        with Watchdog(config.common.stall_minutes, ranks):
            backend = open_backend()
    except Exception as error:
        report.checks["hosts"] = failure(error, config)
    else:
        ranks = backend.ranks
        run("hosts", partial(check_hosts, config, backend))

    if report.checks["hosts"].ok:
        speed = SpeedChecks(config, backend)
        run("row_order", partial(check_row_order, backend))
        run("gradient", partial(check_gradient, for_pretraining(config), backend))
        run("ctc_gradient", partial(check_gradient, for_ctc(config), backend))
        run("step_time", speed.check_step_time)
        run("recompiles", speed.check_recompiles)
        run("loader", speed.check_loader)
        if backend.device.type == "cuda" or (backend.device.type, config.common.kernels) == ("cpu", "gpu"):
            run("gpu_forms", partial(check_forms, config, backend))
        report.step_ms = speed.step_ms
    else:
        report.checks |= dict.fromkeys(ON_THE_DEVICES, Result(False, "not checked, because `hosts` failed"))
    run("save_dir", partial(check_save_dir, config, ranks))

    yield report, ranks.leader
    with suppress(JobError):
        ranks.gather(None)  # torchrun kills the leader as soon as another rank exits with 2
