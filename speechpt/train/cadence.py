"""When to log, validate and stop, and when the saver gets its turn. Every rank reaches the same answer."""

import signal
import time
from typing import NamedTuple

from speechpt.config.schema import Config
from speechpt.errors import STOPPED


class Due(NamedTuple):
    log: bool
    save: bool
    validate: bool
    stop: bool


class StopRequest(NamedTuple):
    reason: str
    status: int = STOPPED  # to exit with, once the run has saved


class Requests(NamedTuple):
    """What a rank cannot work out from the update's number, and must be told."""

    save: bool = False  # the leader's saver asks for it
    stop: StopRequest | None = None
    drop_update: bool = False  # a loader has given up, so the gradients lack a part of their batch


class Cadence:
    def __init__(self, config: Config, began: float) -> None:
        self.config = config
        self.signal = ""  # the name of one that has asked the run to stop
        self._began = began  # before start-up, which counts towards a time limit too

    def on_signal(self, number: int) -> None:
        self.signal = signal.Signals(number).name

    def stop_request(self) -> StopRequest | None:
        if self.signal:
            return StopRequest(f"it received {self.signal}")
        if 0 < self.config.optimization.stop_time_hours * 3600 <= time.monotonic() - self._began:
            return StopRequest("optimization.stop_time_hours has passed")
        return None

    def at(self, update: int, requests: Requests) -> Due:
        """Return what is due after this update, given the requests of all ranks."""
        config = self.config
        stop = requests.stop is not None and update < config.optimization.max_update
        # A run that is told to stop may have only seconds left, so it validates when it resumes.
        validate = validates_at(config, update) and not stop
        save = stop or requests.save
        # Logging first leaves no sums for a checkpoint to store, and keeps these pauses out of the speeds.
        log = every(config.common.log_interval, config, update) or validate or save
        return Due(log, save, validate, stop)


def validates_at(config: Config, update: int) -> bool:
    dataset = config.dataset
    early = update < min(dataset.validate_after_updates, config.optimization.max_update)
    return not (dataset.disable_validation or early) and every(dataset.validate_interval_updates, config, update)


def validations_in(config: Config, updates: range) -> int:
    """Return how many of these updates, which reach to the run's last, are validated."""
    dataset = config.dataset
    if dataset.disable_validation or not updates:
        return 0
    interval = dataset.validate_interval_updates or updates.stop
    first = max(updates.start, dataset.validate_after_updates)
    return 1 + len(range(-(-first // interval) * interval, updates[-1], interval))


def every(interval: int, config: Config, update: int) -> bool:
    """Return whether this update is a multiple of `interval`, or the last."""
    return update == config.optimization.max_update or (interval > 0 and update % interval == 0)
