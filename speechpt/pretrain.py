"""Pretrain a wav2vec 2.0 model. Running the same command again resumes the run."""

import sys
from collections.abc import Sequence

from speechpt.cli import training
from speechpt.cli.args import new_parser
from speechpt.config.load import Overrides, Source, read_request

__all__ = ["run"]

EXAMPLES = [
    "--tpu --config base task.data=data_manifests checkpoint.save_dir=runs/base",
    "--tpu --config continue task.data=data_manifests checkpoint.finetune_from_model=facebook/wav2vec2-xls-r-300m",
    "--device cpu --config tiny task.data=data_manifests",
]


def run(
    config: Source = "base",
    overrides: Overrides = (),
    *,
    device: str | None = None,
    tpu_cores: int | Sequence[int] | None = None,
    nproc: int = 1,
) -> bool:
    """Pretrain, or resume. Returns True when the run has finished, and False when it was stopped early.

    `config` is a shipped config's name, a YAML file, or a dictionary like that file. `overrides` are
    `section.key=value` strings, or such a dictionary. `device` is `tpu`, `cpu`, `cuda` or `cuda:k`. What the command
    would end with status 2 or 70 for raises `speechpt.UserError`.
    """
    return training.run(read_request(config, overrides, "pretrain"), device, tpu_cores, nproc)


def main(argv: list[str] | None = None) -> int:
    return training.main("pretrain", new_parser("pretrain", __doc__, EXAMPLES), argv)


if __name__ == "__main__":
    sys.exit(main())
