"""Normalise transcripts to plain words, in any script."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

from speechpt.errors import UserError
from speechpt.text.apostrophes import Apostrophes
from speechpt.text.markup import TAG, without_markup, without_speaker_tags

_JOINERS = "\u200c\u200d\u180e"  # ZWNJ, ZWJ and the Mongolian vowel separator
_WITHIN_WORDS = "\u05f3\u05f4\u055b\u055c\u055e\u055f\u2027"  # Hebrew geresh, Armenian tones, the syllable dot
_MARK_WITHIN_A_WORD = re.compile('[lL]\u00b7[lL]|[\u05d0-\u05ea]"[\u05d0-\u05ea]')  # Catalan, and Hebrew as it is typed
_WITHIN_A_NUMBER = re.compile(r"\d[.,:\u066b\u066c]\d")  # 3.50 is not 3 and 50
_EMOJI_MARKS = "\ufe0e\ufe0f\u20e3"
_KEPT_TAG = "\uffff"  # no character in Unicode. It holds a tag's place while the words are cleaned.
_MAX_MARKS = 1000
_VIRAMA = 9  # its combining class


def normalise(
    texts: Sequence[str], case: str = "auto", keep_tag: Callable[[str], str | None] | None = None
) -> tuple[list[str], Counter[str]]:
    """Return the cleaned texts, and how often each character or tag was removed.

    `keep_tag` gives the word that a tag becomes, or None to remove it.
    """
    removed: Counter[str] = Counter()
    kept: list[str] = []

    def set_tag_aside(match: re.Match[str]) -> str:
        if keep_tag and (word := keep_tag(match[0])):
            kept.append(word)
            return f" {_KEPT_TAG} "
        removed[match[0]] += 1
        return " "

    def drop_character(match: re.Match[str]) -> str:
        replacement = _replacement(match.string, match.start())
        if replacement != match[0]:
            removed[match[0]] += 1
        return replacement

    lines = [_nfc(without_markup(text, removed)).replace(_KEPT_TAG, " ") for text in texts]
    lines = [TAG.sub(set_tag_aside, line) for line in without_speaker_tags(lines, removed)]
    alphabet = set(itertools.chain.from_iterable(lines)) - {"'", _KEPT_TAG}
    unwanted = "".join(sorted(c for c in alphabet if not (_in_words(c) or c.isspace())))
    pattern = re.compile(f"[{re.escape(unwanted)}|]")
    apostrophes = Apostrophes(lines, _in_words)
    lines = [pattern.sub(drop_character, apostrophes.clean(line, removed)) for line in lines]
    recase = _recasing(lines, case)
    tags = iter(kept)
    words = ([next(tags) if word == _KEPT_TAG else word for word in recase(line).split()] for line in lines)
    return [_nfc(" ".join(line)) for line in words], removed


def _nfc(text: str) -> str:
    if len(text) > _MAX_MARKS:  # NFC takes quadratic time in a run of combining marks
        runs = itertools.groupby(text, lambda character: unicodedata.category(character) == "Mn")
        if any(marks and len(list(run)) > _MAX_MARKS for marks, run in runs):
            raise UserError(f"the transcript {text[:20]!r}... has over {_MAX_MARKS} marks on one letter. Correct it.")
    return unicodedata.normalize("NFC", text)


@cache
def _in_words(character: str) -> bool:
    if character == "" or character in _EMOJI_MARKS:
        return False
    # Unicode classes tone letters as symbols.
    return unicodedata.category(character)[0] in "LMN" or unicodedata.name(character, "").startswith("MODIFIER LETTER")


def _replacement(line: str, at: int) -> str:
    """Return what replaces the non-letter at `at`: a space, nothing, or for a needed joiner, itself."""
    before, character, after = line[at - 1 : at], line[at], line[at + 1 : at + 2]
    if _WITHIN_A_NUMBER.fullmatch(before + character + after):
        return character
    if character in _JOINERS:  # kept inside a word, and after a virama, where it shapes the word's last letter
        needed = _in_words(before) and (_in_words(after) or unicodedata.combining(before) == _VIRAMA)
        return character if needed else ""
    invisible = unicodedata.category(character) == "Cf" and character != "\u200b"  # U+200B separates Khmer words
    joins = invisible or character in _WITHIN_WORDS or _MARK_WITHIN_A_WORD.fullmatch(before + character + after)
    return "" if joins else " "


def _recasing(lines: list[str], case: str) -> Callable[[str], str]:
    if case == "keep":
        return str
    if case == "auto":
        capitals = [line.replace("ß", "").isupper() for line in lines if line.lower() != line or line.islower()]
        case = "upper" if sum(capitals) >= 0.9 * len(capitals) > 0 else "lower"
    # Turkic languages pair I with a dotless i. The threshold keeps a few Turkish names from triggering that.
    turkic = sum(line.count("İ") + line.count("\u0131") for line in lines)
    common = sum(line.count("I") + line.count("i") for line in lines)
    small_i, capital_i = ("\u0131", "İ") if turkic > 0.1 * common else ("i", "I")
    if case == "lower":
        return lambda line: line.replace("I", small_i).replace("İ", "i").lower()
    return lambda line: "ß".join(part.upper() for part in line.replace("i", capital_i).split("ß"))
