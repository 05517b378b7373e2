"""The marks by which a model's draft in an ELAN or Praat file is told from a person's annotation.

A mark stands on a tier of its own, at the draft's time, and holds a digest of the draft's text. So changing the text
lifts it, and so does deleting the mark, which approves the text as it is.
"""

import hashlib
import re

from speechpt.text.letters import composed

UTTERANCES, WORDS, CONFIDENCE, WORD_CONFIDENCE = "utterances", "words", "confidence", "word confidence"  # tiers
_MARK = re.compile(r"draft [0-9a-f]{6}")
_MARKS_TIER = re.compile(r"drafts of .+")


def mark_of(text: str) -> str:
    plain = " ".join(composed(text).split())
    return f"draft {hashlib.sha256(plain.encode(errors='replace')).hexdigest()[:6]}"


def is_mark(text: str) -> bool:
    return _MARK.fullmatch(text.strip()) is not None


def marks_tier(tier: str) -> str:
    """Return the name of the tier that marks this tier's drafts."""
    return f"drafts of {tier}"


def is_marks_tier(name: str) -> bool:
    return _MARKS_TIER.fullmatch(name) is not None


def is_helper_tier(name: str) -> bool:
    """Return whether speechpt gives this name to a tier that goes with the utterances."""
    return name in (WORDS, CONFIDENCE, WORD_CONFIDENCE) or is_marks_tier(name)
