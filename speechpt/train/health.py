"""Read the training log as an experienced user would, and say in words when the run has gone wrong."""

from speechpt.checkpoint.format import Checkpoint
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.interop.pretrained import Pretrained
from speechpt.train.task import Task, Values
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
            f"XLA made {count(new, 'compilation')} after start-up, and the devices wait for each. The likely cause is "
            "changed code in which a shape or a Python number varies between updates; no config key does this. "
            "PT_XLA_DEBUG_LEVEL=1 prints the cause of each."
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


def warn_of_defect(model: Pretrained, task: Task) -> None:
    """Warn if the last validation up to a checkpoint of ours showed a defect, and name its run's best checkpoint."""
    if not isinstance(model, Checkpoint):
        return
    run = RunFolder(model.folder.parent)
    earlier = [line for update, line in run.validations().items() if 0 < update <= model.progress.update]
    if not earlier or not (finding := task.defect(earlier[-1])):
        return
    best = [place for update, place in run.checkpoints().items() if update in run.best()]
    advice = f"The run's best checkpoint is {best[0]}." if best else "The run has no better checkpoint on record."
    say(f"Warning: {model.folder} is not sound. In its validation, {finding} {advice}")
