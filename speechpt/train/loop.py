"""The training loop. Every rank runs it in step; the leader alone has a log and a saver."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from speechpt.backend.base import Backend
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.config.schema import Config
from speechpt.data.bad_files import BadFileList
from speechpt.data.batch import Batch
from speechpt.data.loader import Loader
from speechpt.data.sampler import BatchSampler
from speechpt.errors import BAD_INPUT, JOB_FAILED, STOPPED, UserError, error_with
from speechpt.train.averaging import average_best, wants_average
from speechpt.train.cadence import Cadence, Requests, StopRequest
from speechpt.train.health import Health
from speechpt.train.memory import advice_on_side_by_side
from speechpt.train.ranking import has_plateaued
from speechpt.train.report import Reporter
from speechpt.train.saver import SUSPECT_SKIPS, Saver
from speechpt.train.schedules import learning_rate
from speechpt.train.step import TrainStep
from speechpt.train.task import Values
from speechpt.train.validation import Validator
from speechpt.train.watchdog import Watchdog
from speechpt.util.console import count, progress_bar, say
from speechpt.util.paths import Place, locate
from speechpt.util.process import on_stop_signals

MOST_SKIPS_IN_A_ROW = 10
SETTLED = 3  # updates pass before one is profiled, while the loader's workers start


@dataclass
class Trainer:
    config: Config
    sampler: BatchSampler
    loader: Loader
    step: TrainStep
    validator: Validator | None
    report: Reporter
    saver: Saver | None
    watchdog: Watchdog
    validations: list[Values]  # since the ranking began

    def __post_init__(self) -> None:
        self.ranks = self.step.backend.ranks
        self.start = self.report.progress.update
        self.cadence = Cadence(self.config, self.watchdog.began)
        self.health = Health(self.step.task, self.step.backend.counters())
        self._plateaued = has_plateaued(self.step.task, self.validations)
        self._seen_before = self.sampler.clips_seen(self.start)
        loaders = [self.loader, self.validator.loader] if self.validator else [self.loader]
        self._bad_files = BadFileList(locate(self.config.checkpoint.save_dir), [x.bad_files for x in loaders])
        for loader in loaders:
            loader.interrupted = lambda: bool(self.cadence.signal)

    def train(self, validate_first: bool) -> bool:
        """Return True once the run has ended by itself, and False if it was stopped before that."""
        requests = Requests()
        with (
            on_stop_signals(self.cadence.on_signal),
            progress_bar("Training", self.config.optimization.max_update, self.start, self.report.status) as tick,
            closing(iter(self.loader)) as loaded,
        ):
            if validate_first and (stop := self._validate()):
                return self._stop_in_validation(stop)
            batches = self.report.watch(loaded)
            self.report.begin_interval()
            for update in self._updates():
                self._accumulate(update, batches)
                requests = self._gather_requests(update)
                if requests.drop_update:  # the run then stops, at the update before
                    update -= 1
                else:
                    self.step.apply(*(learning_rate(self.config, update - 1, head) for head in (False, True)))
                    self.report.count_update()
                    tick()

                due = self.cadence.at(update, requests)
                self.report.forecast(update, due.log)
                if due.log:
                    self._log(update)  # the only read from the device
                if due.save:  # before validation, so that no failure there can lose it
                    self._save()
                if due.validate and (stop := self._validate()):
                    return self._stop_in_validation(stop)
                if due.stop or self._plateaued:
                    break
                if due.log:
                    self.report.pictures(again=due.validate or update == self.config.optimization.max_update)
                    self.watchdog.beat()
                    self.report.begin_interval()
            if self._plateaued:
                self._save(last=True)
            return self._finish(requests.stop) and self._average()

    def _updates(self) -> Iterable[int]:
        config = self.config
        updates = range(0) if self._plateaued else range(self.start + 1, config.optimization.max_update + 1)
        if config.common.profile:
            return _with_one_profiled(updates, self.step.backend, locate(config.checkpoint.save_dir))
        return updates

    def _accumulate(self, update: int, batches: Iterator[Batch]) -> None:
        self.step.begin(update)
        for left in reversed(range(self.step.share.steps(self.sampler.micro_batches))):
            with advice_on_side_by_side(self.step):
                self.step.accumulate(next(batches), last=not left)
            self.watchdog.beat()

    def _gather_requests(self, update: int) -> Requests:
        """All-gather stop and save requests and bad files, so that every rank acts on them at the same update."""
        ours, bad_files = self._own_requests(update), self.loader.bad_files
        reads = bad_files.take_unsynced()
        if not self.ranks.anyone(any(ours) or bool(reads)):
            return ours
        requests, all_reads = zip(*self.ranks.gather((ours, reads)), strict=True)
        for theirs in all_reads:
            bad_files.merge(theirs)
        stops = [request.stop for request in requests if request.stop]
        if reason := bad_files.reason_to_stop(self.sampler.clips_seen(update) - self._seen_before):
            stops.insert(0, StopRequest(reason, BAD_INPUT))
        return Requests(
            save=any(request.save for request in requests),
            stop=stops[0] if stops else None,
            drop_update=any(request.drop_update for request in requests),
        )

    def _own_requests(self, update: int) -> Requests:
        stop, failure = self.cadence.stop_request(), self.loader.failure
        if failure and not self.cadence.signal:
            stop = StopRequest(f"{failure} No update was lost: run the same command to go on.", JOB_FAILED)
        if not stop and self.saver and (reason := self.saver.reason_to_give_up()):
            stop = StopRequest(reason)
        return Requests(bool(self.saver and self.saver.is_due(update)), stop, drop_update=bool(failure))

    def _log(self, update: int) -> None:
        if update > self.report.progress.update:
            self.health.check_training(self.report.train(update))
        self._list_bad_files()
        if self.report.skips_in_a_row >= MOST_SKIPS_IN_A_ROW:
            with self.ranks.sync_errors():
                raise UserError(self._divergence(update))
        if self.saver:
            self.saver.note_training(self.report.skips_in_a_row)

    def _save(self, last: bool = False) -> None:
        with self.step.readable():
            if self.saver:
                self.saver.save(self.report.progress.update, last)

    def _validate(self) -> StopRequest | None:
        """Validate and rank. If a signal cut that short on any rank, return its request to stop."""
        assert self.validator
        values = self.validator.run(self.watchdog.beat)
        for of_corpus in self.validator.by_corpus:
            self.report.valid(of_corpus, [])
        line = self.report.valid(values, self.validator.examples)
        self.health.check_validation(line)
        self._list_bad_files()
        with self.step.readable():
            if self.saver:
                self.saver.note_validation(line)
        self.validations.append(line)
        self._plateaued = self.ranks.anyone(has_plateaued(self.step.task, self.validations))
        self.report.begin_interval()
        cut_short = self.cadence.signal and self.validator.loader.failure
        stops = self.ranks.gather(self.cadence.stop_request() if cut_short else None)
        return next((stop for stop in stops if stop), None)

    def _average(self) -> bool:
        """Average the best checkpoints, if that is wanted. Return False if a stop leaves it to the next start."""
        task, run = self.step.task, RunFolder(locate(self.config.checkpoint.save_dir))
        if not self.validator or not wants_average(task):
            return True
        validate = partial(self.validator.run, self.watchdog.beat)
        if self.ranks.anyone(bool(self.cadence.signal)) or not average_best(self.step, run, self.report, validate):
            say("Stopped before the best checkpoints were averaged. Run the same command to finish.")
            return False
        return True

    def _stop_in_validation(self, stop: StopRequest) -> bool:
        """Save this very update, so that the run validates it again when it resumes."""
        self._save()
        return self._finish(stop, owes_validation=True)

    def _list_bad_files(self) -> None:
        if self.ranks.leader:
            self._bad_files.write()

    def _finish(self, stop: StopRequest | None, owes_validation: bool = False) -> bool:
        """Wait until the last checkpoint is whole. If a rank ended earlier, its launcher would kill the leader."""
        update = self.report.progress.update
        early = update < self.config.optimization.max_update
        finished = (self._plateaued or not early) and not owes_validation
        with self.ranks.sync_errors(), self.step.readable():
            if self.saver:
                self.saver.finish(update, goes_on=early and not finished)
            if stop and stop.status != STOPPED:
                raise error_with(stop.status, stop.reason)
        if finished and early:
            say(
                f"Ending at update {update}: the last {count(self.config.checkpoint.patience, 'validation')} brought "
                "no better score (checkpoint.patience)."
            )
        if stop and not finished:
            unsaved = self.config.checkpoint.no_save
            advice = "Nothing was saved (checkpoint.no_save)." if unsaved else "Run the same command to go on."
            if self.report.skips_in_a_row >= SUSPECT_SKIPS:
                advice = f"Its last updates were not finite, so these weights were not saved. {advice}"
            say(f"Stopped at update {update}: {stop.reason}. {advice}")
        return finished

    def _divergence(self, update: int) -> str:
        skips = self.report.skips_in_a_row
        good = f"Checkpoints from before update {update - skips} are good; move any later one out of the run folder."
        if update - skips <= self.start:
            good = "No update since the start has worked; if it resumed, move that checkpoint out of the run folder."
        if self.step.loss_scale:
            good += " If the model's activations are too large for fp16, set common.precision=fp32."
        return (
            f"the last {skips} updates were all skipped, so training has stopped without saving. The likely cause is "
            f"a loss that diverged: lower optimization.lr or set optimization.clip_norm, and run it again. {good}"
        )


def _with_one_profiled(updates: range, backend: Backend, run: Place) -> Iterator[int]:
    """Yield the updates, and write a trace of one in the run folder."""
    chosen = updates[: SETTLED + 1][-1:] if backend.ranks.leader else ()
    for update in updates:
        if update not in chosen:
            yield update
            continue
        with tempfile.TemporaryDirectory(prefix="speechpt_") as scratch:
            with backend.profiling(Path(scratch)):
                yield update
            try:
                for file in filter(Path.is_file, Path(scratch).rglob("*")):
                    (run / "profile" / file.relative_to(scratch).as_posix()).write(file.read_bytes())
                say(f"Wrote a trace of update {update} in {run / 'profile'}.")
            except OSError as error:
                say(f"Warning: cannot write the trace: {error}.")
