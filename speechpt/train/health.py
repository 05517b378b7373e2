"""Read the training log as an experienced user would, and say in words when the run has gone wrong."""

import math

from speechpt.checkpoint.run_folder import RunFolder
from speechpt.config.schema import Config, EncoderConfig
from speechpt.util.console import count, say
from speechpt.util.paths import Place
from speechpt.train.metrics import Values

PLATEAU_UPDATES = 100
STARVED_SHARE, STARVED_SECONDS = 0.3, 60.0


class Health:
    """Each finding is said when it begins, and again only after the run has recovered from it."""

    def __init__(self, config: Config, start: int, counters: dict[str, int]) -> None:
        """`start` is the update before the first line, and `counters` are the backend's after its warm-up."""
        self.config, self._counters = config, dict(counters)
        self._last_above_chance = start
        self._waited = self._trained = 0.0  # seconds
        self._starved = ""
        self._first_line = True
        self._current: set[str] = set()

    def check(self, line: Values) -> None:
        """`line` is a `train` line."""
        findings = {}
        if not self.config.model.is_ctc:
            findings = {"collapse": collapse_finding(line, self.config.model), "chance": self._stuck_at_chance(line)}
        findings |= {
            "compiles": self._compiling(line),
            "fallbacks": self._falling_back(line),
            "loader": self._starving(line),
        }
        for name, finding in findings.items():
            if finding and name not in self._current:
                say(f"Warning at update {line['num_updates']}: {finding}")
        self._current = {name for name, finding in findings.items() if finding}

    def check_validation(self, line: Values) -> None:
        """Warn of a collapse or of blank output, at each validation that shows it."""
        if line["partial"]:
            return
        if not self.config.model.is_ctc:  # dropout can hide a collapse from the training lines
            if finding := collapse_finding(line, self.config.model):
                say(f"Warning at update {line['num_updates']}: in validation, {finding}")
            return
        if not is_blank(line):
            return
        update, head_only = line["num_updates"], self.config.model.freeze_finetune_updates
        if update <= head_only:
            advice = f"So far only the head has trained: model.freeze_finetune_updates is {head_only}."
        elif update < self.config.optimization.max_update / 2:
            advice = "CTC begins this way, and letters should follow once the loss falls further."
        else:
            advice = (
                "Likely causes are too few updates, an optimization.lr that is too high or too low, and transcripts "
                "that are not in the order of the manifest's rows."
            )
        say(f"Warning at update {update}: the output is still blank, in {line['blank_share']:.1%} of frames. {advice}")

    def _stuck_at_chance(self, line: Values) -> str:
        update, chance = line["num_updates"], chance_loss(self.config)
        if not line["loss_0"] > 0.98 * chance:
            self._last_above_chance = int(update)
        if update < updates_to_leave_chance(self.config) or update - self._last_above_chance < PLATEAU_UPDATES:
            return ""
        return (
            f"the loss is stuck at chance: loss_0 is {line['loss_0']:.2f}, and guessing gives {chance:.2f}. The likely "
            "cause is a learning rate that does not suit the batch: change optimization.lr, mostly downwards, or raise "
            "optimization.micro_batches. Also check that the audio is speech, and not silence or noise."
        )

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


def collapse_finding(line: Values, model: EncoderConfig) -> str:
    if not is_collapsed(line, model):
        return ""
    return (
        f"the codebook has collapsed: code_perplexity is {line['code_perplexity']:.1f} of "
        f"{model.latent_groups * model.latent_vars}, so a low loss and a high accuracy mean nothing. The likely "
        "cause is a learning rate too high for the batch. Start again with a lower optimization.lr, a larger "
        "optimization.micro_batches, or a higher first value in criterion.loss_weights."
    )


def warn_if_collapsed(folder: Place, config: Config, update: int) -> None:
    """Warn if the last validation up to this checkpoint showed a collapse, and name the run's best checkpoint."""
    run = RunFolder(folder.parent)
    earlier = [line for at, line in run.validations().items() if at <= update]
    if config.model.is_ctc or not earlier or not (finding := collapse_finding(earlier[-1], config.model)):
        return
    best = [place for at, place in run.checkpoints().items() if at in run.best()]
    advice = f"The run's best checkpoint is {best[0]}." if best else "The run has no better checkpoint on record."
    say(f"Warning: {folder} is not sound. In its validation, {finding} {advice}")


def is_collapsed(line: Values, model: EncoderConfig) -> bool:
    """Below the fourth root of the entries in each group: 8.5 for Base, whose healthy runs reach 100 or more."""
    return line["code_perplexity"] < model.latent_groups * model.latent_vars**0.25


def is_blank(line: Values) -> bool:
    """Of a fine-tuning validation. Sparse speech also has few letters, but gets them right."""
    return line["blank_share"] > 0.99 and line["cer"] > 90


def chance_loss(config: Config) -> float:
    """`loss_0` of the best guess that ignores the audio."""
    negatives = config.model.num_negatives
    return math.log2(negatives + 1) + (0 if config.criterion.infonce else negatives * math.log2(1 + 1 / negatives))


def updates_to_leave_chance(config: Config) -> int:
    """Every run begins at chance. fairseq's small model leaves it after 200 updates, and a long warm-up delays that."""
    schedule = config.lr_scheduler
    staged = schedule._name == "tri_stage"
    return (
        300
        + (int(schedule.phase_ratio[0] * config.optimization.max_update) if staged else schedule.warmup_updates) // 5
    )
