"""Fine-tune the model in model.w2v_path with CTC on letters. Running the same command again resumes the run."""

import sys
from collections.abc import Sequence

from speechpt.cli import training
from speechpt.cli.args import new_parser
from speechpt.config.load import Overrides, Source, read_request

__all__ = ["run"]

EXAMPLES = [
    "--tpu task.data=labelled model.w2v_path=facebook/wav2vec2-xls-r-300m",
    "task.data=labelled model.w2v_path=facebook/wav2vec2-base-960h optimization.budget_hours=0.5",
    "--tpu --config finetune_100h task.data=labelled model.w2v_path=runs/pretrain_base",
]


def run(
    config: Source = "auto",
    overrides: Overrides = (),
    *,
    device: str | None = None,
    tpu_cores: int | Sequence[int] | None = None,
    nproc: int = 1,
) -> bool:
    """Fine-tune `model.w2v_path`, or resume. The arguments and the result are those of `speechpt.pretrain.run`."""
    return training.run(read_request(config, overrides, "finetune"), device, tpu_cores, nproc)


def main(argv: list[str] | None = None) -> int:
    return training.main("finetune", new_parser("finetune", __doc__, EXAMPLES), argv)


if __name__ == "__main__":
    sys.exit(main())
