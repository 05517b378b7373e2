"""Score any checkpoint on a split: error rates for a CTC model, and validation's scores for a pretrained one."""

from collections.abc import Sequence

from speechpt.backend.base import Backend
from speechpt.checkpoint.format import Checkpoint
from speechpt.config.checks import check_masks_something
from speechpt.config.load import changed, load_config, with_overrides
from speechpt.config.objectives import CtcConfig
from speechpt.data.manifest import Manifest
from speechpt.data.open_split import open_split
from speechpt.data.trained_on import for_scoring
from speechpt.errors import UserError
from speechpt.inference.ctc_scoring import Scores, ScoringOptions, score_recogniser
from speechpt.interop.exported import Exported
from speechpt.interop.pretrained import Pretrained
from speechpt.tasks import make_task
from speechpt.tasks.ctc import CtcTask
from speechpt.train.metrics import device_values, position_values
from speechpt.train.start import check_same_model, shared_settings
from speechpt.train.step import build_model
from speechpt.train.task import Start, Task, Values
from speechpt.train.validation import Validator
from speechpt.train.watchdog import Watchdog
from speechpt.util.console import progress_bar, say
from speechpt.util.paths import Place


def scoring_task(
    model: Pretrained | Exported, data: str, overrides: Sequence[str] = (), precision: str | None = None
) -> Task:
    """Return the model's own task, on this folder of manifests."""
    settings = {"task.data": data, "task.audio_root": None, "task.weights": None, "task.sampling_alpha": 1.0}
    if model.vocabulary:  # as `transcribe` does, whatever it was trained in
        settings["common.precision"] = "fp32"
    if isinstance(model, Exported):
        own, start = load_config({"model": {"_name": CtcConfig._name}}, command=CtcConfig.COMMAND), Start()
    else:
        own, start = model.config, Start(checkpoint=model) if isinstance(model, Checkpoint) else Start(origin=model)
    config = with_overrides(changed(own, settings), overrides)
    config.task.data = data
    config.common.precision = precision or config.common.precision
    return make_task(config, start)


def score(
    model: Pretrained | Exported,
    task: Task,
    split: str,
    backend: Backend,
    options: ScoringOptions,
    runs: Sequence[Place] = (),
) -> Scores:
    """Return the values of a `valid` log line, and for a CTC model more. `task` starts from `model`.

    The position in a run is known only for our own checkpoints. No clip counts that its run, or one of these other
    `runs`, has trained on.
    """
    with backend.ranks.sync_errors():
        if isinstance(model, Pretrained):
            check_same_model(task.config, model)
        if options != ScoringOptions():
            model.require_vocabulary()
        manifest = open_split(task.config.task, split, "Name one with --split.")
        manifest = for_scoring(manifest, [*task.start.runs, *runs])
    backend.ranks.check_equal({"the manifest": manifest.fingerprint(), **shared_settings(task.config)})
    position = position_values(task, model.progress) if isinstance(model, Checkpoint) else {}
    position |= device_values(backend, skipped=0)
    if isinstance(task, CtcTask):
        scores = score_recogniser(model, task, manifest, backend, options)
        return scores._replace(values=position | scores.values)
    return Scores(position | _validate(task, manifest, backend))


def _validate(task: Task, manifest: Manifest, backend: Backend) -> Values:
    with Watchdog(task.config.common.stall_minutes, backend.ranks) as watchdog:
        with backend.ranks.sync_errors():
            check_masks_something(task.config)
            corpus = task.corpus(manifest, training=False)
            validator = Validator(task, build_model(task, backend), corpus, backend)
        say(corpus.describe())
        with progress_bar("Scoring", len(validator.loader)) as tick:

            def after_batch() -> None:
                tick()
                watchdog.beat(starting=backend.compiles_shapes)

            values = validator.run(after_batch)
    if not values["nsentences"]:
        raise UserError(f"no clip of {manifest.file} could be read. Repair them or write the manifest again.")
    return values
