"""A language model that travels with its recogniser, in the layout that pyctcdecode reads.

alphabet.json                    the recogniser's symbols
language_model/attrs.json        the weights: `alpha` is our lm_weight, and `beta` our word_score
language_model/unigrams.txt      its words
language_model/<name>.arpa|.bin  the model
"""

import json
import math
from collections.abc import Iterable

from speechpt.errors import UserError
from speechpt.text.language_model import LanguageModel
from speechpt.text.units import UNKNOWN_COST, Weights
from speechpt.text.vocabulary import Vocabulary
from speechpt.util.paths import Place
from speechpt.util.text_files import read_json

FOLDER = "language_model"
ALPHABET, ATTRIBUTES, UNIGRAMS = "alphabet.json", "attrs.json", "unigrams.txt"
_SUFFIXES = {"arpa", "bin", "binary", "klm", "kenlm", "trie", "lm"}
_UNKNOWN_LETTER = "\N{DOUBLE QUESTION MARK}"


def language_model_in(*folders: Place) -> Place | None:
    """Return the first of these folders' `language_model/` that holds anything."""
    return next((folder / FOLDER for folder in folders if (folder / FOLDER).names()), None)


def read_folder(folder: Place) -> tuple[Place, dict[str, float]]:
    """Return the model's file, and those of `lm_weight` and `word_score` that are stored. Its parent serves too."""
    folder = language_model_in(folder) or folder
    names = [x for x in folder.names() if not x.startswith(".") and _SUFFIXES & set(x.lower().split(".")[1:])]
    binaries = [name for name in names if "arpa" not in name.lower().split(".")[-2:]]  # which open faster
    if len(names := binaries or names) != 1:
        found = f"several language models, {' and '.join(names)}" if names else "no ARPA or KenLM file"
        raise UserError(f"{folder} holds {found}. Name one file with --lm.")
    attributes = read_json(folder / ATTRIBUTES)
    weights = {
        ours: attributes[x] for ours, x in zip(Weights._fields, ("alpha", "beta"), strict=True) if x in attributes
    }
    try:
        return folder / names[0], {name: float(value) for name, value in weights.items()}
    except (TypeError, ValueError):
        raise UserError(f"{folder / ATTRIBUTES} must give alpha and beta as numbers. Correct it.") from None


def folder_files(model: LanguageModel, weights: Weights, vocabulary: Vocabulary) -> dict[str, Iterable[bytes]]:
    """Return each file's content. The model is unpacked and mended, as KenLM opened it."""
    attributes = {
        "alpha": weights.lm_weight,
        "beta": weights.word_score,
        "unk_score_offset": float(round(UNKNOWN_COST / math.log(10))),
        "score_boundary": True,
    }
    return {
        ALPHABET: [json.dumps({"labels": _labels(vocabulary), "is_bpe": False}).encode()],
        f"{FOLDER}/{ATTRIBUTES}": [json.dumps(attributes).encode()],
        f"{FOLDER}/{UNIGRAMS}": ["".join(f"{word}\n" for word in model.words).encode()],
        f"{FOLDER}/lm.{'bin' if model.is_binary else 'arpa'}": model.content(),
    }


def _labels(vocabulary: Vocabulary) -> list[str]:
    labels = list(vocabulary.symbols)
    if vocabulary.unknown is not None:
        labels[vocabulary.unknown] = _UNKNOWN_LETTER
    for index in vocabulary.word_ends:
        labels[index] = " "
    labels[vocabulary.blank] = ""
    return labels
