"""Normalise transcripts to plain words, in any script."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

from speechpt.errors import UserError

_TAG = re.compile(r"<(?!\s)[^<>]{1,40}(?<!\s)>|\[[^\[\]]{1,40}\]|\{[^{}]{1,40}\}")
_APOSTROPHE = re.compile("['\u2019\u2018`\u00b4\u2032\uff07\u055a]")
_LIBRISPEECH = re.compile("[A-Z' ]*")
_JOINERS = "\u200c\u200d\u180e"  # ZWNJ, ZWJ and the Mongolian vowel separator
_WITHIN_WORDS = "\u05f3\u05f4\u055b\u055c\u055e\u055f\u2027"  # Hebrew geresh, Armenian tones, the syllable dot
_MARK_WITHIN_A_WORD = re.compile('[lL]\u00b7[lL]|[\u05d0-\u05ea]"[\u05d0-\u05ea]')  # Catalan, and Hebrew as it is typed
_EMOJI_MARKS = "\ufe0e\ufe0f\u20e3"
_MAX_MARKS = 1000
_VIRAMA = 9  # its combining class


def normalise(texts: Sequence[str], case: str = "auto") -> tuple[list[str], Counter[str]]:
    """Return the cleaned texts, and how often each character or tag was removed."""
    removed: Counter[str] = Counter()

    def drop_tag(match: re.Match[str]) -> str:
        removed[match[0]] += 1
        return " "

    def drop_character(match: re.Match[str]) -> str:
        replacement = _replacement(match.string, match.start())
        if replacement != match[0]:
            removed[match[0]] += 1
        return replacement

    lines = [_nfc(text) for text in texts]
    alphabet = set(itertools.chain.from_iterable(lines))
    unwanted = "".join(sorted(c for c in alphabet if not (_in_words(c) or c.isspace() or c == "'")))
    pattern = re.compile(f"[{re.escape(unwanted)}|]")
    lines = [pattern.sub(drop_character, _apostrophes(_TAG.sub(drop_tag, line), removed)) for line in lines]
    recase = _recasing(lines, case)
    return [_nfc(" ".join(recase(line).split())) for line in lines], removed


def _nfc(text: str) -> str:
    if len(text) > _MAX_MARKS:  # NFC takes quadratic time in a run of combining marks
        runs = itertools.groupby(text, lambda character: unicodedata.category(character) == "Mn")
        if any(marks and len(list(run)) > _MAX_MARKS for marks, run in runs):
            raise UserError(f"the transcript {text[:20]!r}... has over {_MAX_MARKS} marks on one letter. Correct it.")
    return unicodedata.normalize("NFC", text)


def _in_words(character: str) -> bool:
    return character != "" and unicodedata.category(character)[0] in "LMN" and character not in _EMOJI_MARKS


def _replacement(line: str, at: int) -> str:
    """Return what replaces the non-letter at `at`: a space, nothing, or for a needed joiner, itself."""
    before, character, after = line[at - 1 : at], line[at], line[at + 1 : at + 2]
    if character in _JOINERS:  # kept inside a word, and after a virama, where it shapes the word's last letter
        needed = _in_words(before) and (_in_words(after) or unicodedata.combining(before) == _VIRAMA)
        return character if needed else ""
    invisible = unicodedata.category(character) == "Cf" and character != "\u200b"  # U+200B separates Khmer words
    joins = invisible or character in _WITHIN_WORDS or _MARK_WITHIN_A_WORD.fullmatch(before + character + after)
    return "" if joins else " "


def _apostrophes(line: str, removed: Counter[str]) -> str:
    """Straighten apostrophes and remove single quotes. At a word's edge, only a paired mark is a quote."""
    positions = [match.start() for match in _APOSTROPHE.finditer(line)]
    if not positions or _LIBRISPEECH.fullmatch(line):  # LibriSpeech has 'TIS and BOYS', and no quotes
        return line
    quotes = set()
    opened = None  # the index of an opening quote that is not yet closed
    for at in positions:
        ends_word, begins_word = _in_words(line[at - 1 : at]), _in_words(line[at + 1 : at + 2])
        if not (ends_word or begins_word):
            quotes.add(at)
        if opened is not None and not begins_word:
            quotes |= {opened, at}
            opened = None
        elif opened is None and not ends_word and (begins_word or not line[at - 1 : at].strip()):
            opened = at
    characters = list(line)
    for at in positions:
        characters[at] = " " if at in quotes else "'"
    removed.update(line[at] for at in quotes)
    return "".join(characters)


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
