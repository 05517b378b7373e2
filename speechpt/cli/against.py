"""The flags of the commands that compare two models."""

import argparse

from speechpt.errors import UserError


def add_against_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--against", metavar="CHECKPOINT", help="compare with this recogniser, on the same clips")
    parser.add_argument("--against-language", metavar="CODE", help="its adapter, if it is an MMS model")


def check_against_flags(args: argparse.Namespace) -> None:
    if args.against_language and not args.against:
        raise UserError("--against-language is for the model that --against names. Give that too.")
