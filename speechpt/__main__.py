"""`speechpt COMMAND`, which is the same as `python -m speechpt.COMMAND`."""

import argparse
import sys
from importlib import import_module

import speechpt

COMMANDS = {
    "doctor": "check that this machine trains correctly, and measure an update",
    "manifest": "list a folder of recordings for training",
    "pretrain": "pretrain a wav2vec 2.0 or data2vec 2.0 model",
    "probe": "see whether pretraining helps: score frozen layers with a few labelled minutes",
    "finetune": "fine-tune a pretrained model into a speech recogniser",
    "evaluate": "score a checkpoint on a split",
    "review": "write a page on which a speaker hears the most suspect clips, and corrects them",
    "transcribe": "turn recordings into text with a CTC model",
    "align": "align long recordings with their texts, for training, subtitles, ELAN or Praat",
    "lm": "estimate an n-gram language model from text",
    "label": "transcribe a manifest, and keep the most confident clips as training data",
    "extract": "write a model's features of recordings",
    "convert": "write a folder for sharing, with a model card, a language model and an ONNX export",
    "plan": "estimate a run's memory, time and cost on a TPU, without one",
}


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="speechpt", description=speechpt.__doc__)
    parser.add_argument("--version", action="version", version=f"speechpt {speechpt.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return import_module(f"speechpt.{parser.parse_args(arguments[:1]).command}").main(arguments[1:])


if __name__ == "__main__":
    sys.exit(main())
