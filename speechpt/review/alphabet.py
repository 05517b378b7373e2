"""The letters of a split's labels: for the overview, and as keys beside the editor."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

from speechpt.text.letters import decomposed, letters_in
from speechpt.text.markup import TAG
from speechpt.text.orthography import Orthography

SHOWN = 240  # letters. A larger alphabet is shown by its two ends.
LARGEST = 700  # with more letters, as in Chinese, rare ones are ordinary, and people type with an input method
KEYS = 80
RARE = 3e-4  # of all letters


def count_letters(labels: Iterable[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for label in labels:
        counts.update(letters_in(TAG.sub("", label)))
    del counts[" "]
    return counts


def describe_alphabet(counts: Counter[str]) -> dict[str, Any]:
    """Return the letters, the commonest first."""
    ranked = counts.most_common()
    if len(ranked) > SHOWN:
        ranked = ranked[: SHOWN // 2] + ranked[-SHOWN // 2 :]
    fewest = 0 if len(counts) > LARGEST else max(2, RARE * counts.total())
    letters = [{"letter": x, "times": times, "name": _name(x), "rare": times < fewest} for x, times in ranked]
    return {"letters": letters, "size": len(counts)}


def _name(letter: str) -> str:
    return " + ".join(unicodedata.name(x, f"U+{ord(x):04X}").lower() for x in letter)


def special_letters(counts: Counter[str], orthography: Orthography | None) -> list[str]:
    """Return what an English keyboard lacks, the commonest first. Many accented letters give their marks instead."""
    letters = [x for x, _ in counts.most_common() if not x.isascii()]
    if len(letters) > LARGEST:
        return []
    tones = [x for x in (orthography.tones if orthography else ()) if not x.isascii()]
    if len(letters) <= KEYS - len(tones):
        return list(dict.fromkeys(letters + tones))
    parts = Counter(part for x in letters for part in decomposed(x) if not part.isascii())
    return list(dict.fromkeys([*tones, *(parts if len(parts) <= KEYS else letters)]))[:SHOWN]
