"""Read the training log as an experienced user would, and say in words when the run has gone wrong."""

from speechpt.checkpoint.format import Checkpoint
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.errors import UserError
from speechpt.interop.pretrained import Pretrained
from speechpt.train.task import MakeTask, Task, Values
from speechpt.util.console import count, say

STARVED_SHARE = 0.3  # of the time spent waiting for the loader
STARVED_SECONDS = 60.0  # of training, over which that share is measured


class Health:
    def __init__(self, task: Task, counters: dict[str, int]) -> None:
        """`counters` are the backend's after its warm-up."""
        self.task = task
        self._counters = dict(counters)
        self._waited = self._trained = 0.0  # seconds
        self._starved = ""
        self._first_line = True
        self._current: set[str] = set()

    def check_training(self, line: Values) -> None:
        """Warn of each fault when it begins, and again only after the run has recovered from it."""
        findings = self.task.diagnose("train", line) | {
            "compiles": self._compiling(line),
            "fallbacks": self._falling_back(line),
            "loader": self._starving(line),
        }
        for name, finding in findings.items():
            if finding and name not in self._current:
                say(f"Warning at update {line['num_updates']}: {finding}")
        self._current = {name for name, finding in findings.items() if finding}

    def check_validation(self, line: Values) -> None:
        """Warn of each fault at every whole validation that shows it."""
        if not line["partial"]:
            for finding in filter(None, self.task.diagnose("valid", line).values()):
                say(f"Warning at update {line['num_updates']}: {finding}")

    def _compiling(self, line: Values) -> str:
        if not (new := self._growth("compiles", line)):
            return ""
        return (
            f"{count(new, 'compilation')} came after start-up, and the devices wait for each. The likely cause is "
            "changed code in which a shape or a Python number varies between updates; no config key does this. "
            "PT_XLA_DEBUG_LEVEL=1 prints the cause of each, or without --tpu, TORCH_LOGS=recompiles."
        )

    def _falling_back(self, line: Values) -> str:
        if not (new := self._growth("fallbacks", line)):
            return ""
        return (
            f"XLA handed {count(new, 'operation')} to the CPU, and the devices wait for each. The likely cause is "
            "changed code with an operation that torch_xla lacks. PT_XLA_DEBUG_LEVEL=2 shows where."
        )

    def _growth(self, counter: str, line: Values) -> int:
        before, self._counters[counter] = self._counters[counter], int(line[counter])
        return self._counters[counter] - before

    def _starving(self, line: Values) -> str:
        if not self._first_line:  # which includes the workers' start
            self._waited += line["data_wait"] * line["train_wall"]
            self._trained += line["train_wall"]
        self._first_line = False
        if self._trained >= STARVED_SECONDS:
            share, self._waited, self._trained = self._waited / self._trained, 0.0, 0.0
            advice = (
                f"training waits for the loader {share:.0%} of the time. Raise dataset.num_workers "
                "if there are cores to spare. Otherwise the likely cause is a slow "
                "disk, or audio that is slow to decode: use a local SSD, or `speechpt manifest --segment --pack`."
            )
            self._starved = advice if share > STARVED_SHARE else ""
        return self._starved


def defects(task: Task, run: RunFolder) -> dict[int, str]:
    """Return what the log shows to be wrong with each of the run's checkpoints, or an empty text.

    Its last validation decides, and so does a later training line at its own update.
    """
    validations = run.validations()
    training = {line["num_updates"]: line for line in run.log_lines() if line["split"] == "train"}
    found = {}
    for update in run.checkpoints():
        validated = max((earlier for earlier in validations if 0 < earlier <= update), default=0)
        found[update] = task.defect(validations[validated]) if validated else ""
        if not found[update] and validated < update and update in training:
            found[update] = task.defect(training[update])
    return found


def sound_model(model: Pretrained, make_task: MakeTask) -> Pretrained:
    """Return the model, or in place of a run's collapsed checkpoint, that run's newest sound one.

    A collapsed checkpoint that was named itself only gets a warning.
    """
    if not isinstance(model, Checkpoint) or model.progress.averaged:
        return model
    run = RunFolder(model.folder.parent)
    found = defects(make_task(model.config), run)
    if not (finding := found.get(model.progress.update)):
        return model
    sound = [run.checkpoints()[update] for update, defect in found.items() if not defect]
    if not model.stands_for_run:
        best = [place for update, place in run.checkpoints().items() if update in run.best()] or sound[-1:]
        advice = f"The run's best checkpoint is {best[0]}." if best else "The run has no better checkpoint on record."
        say(f"Warning: {model.folder} is not sound. In its log, {finding} {advice}")
        return model
    if not sound:
        raise UserError(
            f"{run.place} has no sound checkpoint. In its log, {finding} To use one all the same, name it: "
            f"{model.folder}."
        )
    say(f"Taking {sound[-1]}, the run's last sound checkpoint. After it, {finding}")
    return Checkpoint(sound[-1])
