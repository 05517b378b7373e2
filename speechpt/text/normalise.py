"""Normalise transcripts to plain words, in any script, under an orthography."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

from speechpt.text.apostrophes import APOSTROPHES, Apostrophes, straightened
from speechpt.text.letters import composed, is_letter, plain_forms
from speechpt.text.markup import (
    BREAK,
    TAG,
    blank,
    with_asides_as_tags,
    without_escapes,
    without_markup,
    without_speaker_tags,
)
from speechpt.text.numbers import with_numbers_spelled
from speechpt.text.orthography import Orthography
from speechpt.text.vocabulary import is_unspaced

_JOINERS = "\u200c\u200d\u180e"  # ZWNJ, ZWJ and the Mongolian vowel separator
_WITHIN_WORDS = "\u05f3\u05f4\u055b\u055c\u055e\u055f\u2027"  # Hebrew geresh, Armenian tones, the syllable dot
_MARK_WITHIN_A_WORD = re.compile('[lL]\u00b7[lL]|[\u05d0-\u05ea]"[\u05d0-\u05ea]')  # Catalan, and Hebrew as it is typed
_WITHIN_A_NUMBER = re.compile(r"\d[.,:\u066b\u066c]\d")  # 3.50 is not 3 and 50
_KEPT_TAG = "\uffff"  # no character in Unicode. It holds a tag's place while the words are cleaned.
_BRACKETS = set("[]<>(){}")
_VIRAMA = 9  # its combining class
_LONGEST_SIGN = 3  # signs in a row that may be part of a word

KeepTag = Callable[[str], str | None]


def normalise(
    texts: Sequence[str], case: str = "auto", keep_tag: KeepTag | None = None, orthography: Orthography | None = None
) -> tuple[list[str], Counter[str]]:
    """Return the cleaned texts, and how often each character or tag was removed.

    A `case` other than `auto` overrides the orthography's. `keep_tag` gives the word that a tag becomes, or None to
    remove it.
    """
    lines, removed = _normalised(texts, case, keep_tag, orthography or Orthography())
    return [" ".join(line.split()) for line in lines], removed


def normalise_words(
    texts: Sequence[str], case: str = "auto", keep_tag: KeepTag | None = None, orthography: Orthography | None = None
) -> list[list[tuple[str, str]]]:
    """Pair each of `text.split()` with its normalised form, which may be no word, one or several.

    A text's forms, joined, are what `normalise` gives. Give all the texts at once: they are evidence for each other.
    """
    lines, _ = _normalised(texts, case, keep_tag, orthography or Orthography())
    return [
        [(word, " ".join(form.split())) for word, form in zip(text.split(), line.split(" "), strict=False)]
        for text, line in zip(texts, lines, strict=True)
    ]


def spoken_text(texts: Sequence[str]) -> list[str]:
    """Return the texts without their notation, but with their own signs and case."""
    return [TAG.sub(" ", line) for line in _without_notation(texts, Orthography(), Counter())]


def _without_notation(texts: Sequence[str], orthography: Orthography, removed: Counter[str]) -> list[str]:
    lines = [" ".join(text.split()) for text in texts]
    if orthography.signs.isdisjoint("\\*"):
        lines = without_escapes(lines, removed)
    lines = [composed(without_markup(plain_forms(line), removed)).replace(_KEPT_TAG, BREAK) for line in lines]
    if brackets := {ord(x): None for x in orthography.delete if x in _BRACKETS}:  # what they hold was spoken
        lines = [line.translate(brackets) for line in lines]
    return with_asides_as_tags(without_speaker_tags(lines, removed, ":" in orthography.signs))


def _normalised(
    texts: Sequence[str], case: str, keep_tag: KeepTag | None, orthography: Orthography
) -> tuple[list[str], Counter[str]]:
    """Return lines that have one space for each gap between the written words. A new gap is a `BREAK`."""
    removed: Counter[str] = Counter()
    kept: list[str] = []

    def set_tag_aside(match: re.Match[str]) -> str:
        if keep_tag and (word := keep_tag(match[0])):
            kept.append(word)
            return BREAK + _KEPT_TAG + blank(match[0])
        if orthography.raw:
            return match[0]
        removed[match[0]] += 1
        sides = match.string[match.start() - 1 : match.start()], match.string[match.end() : match.end() + 1]
        return blank(match[0]).removeprefix(BREAK if all(map(is_unspaced, sides)) else "")

    if orthography.raw:
        lines = [TAG.sub(set_tag_aside, " ".join(text.replace(_KEPT_TAG, "").split())) for text in texts]
        lines = [orthography.replaced(line, BREAK) for line in lines]
    else:
        lines = [TAG.sub(set_tag_aside, line) for line in _without_notation(texts, orthography, removed)]
        lines = _without_signs(_respelled(lines, orthography, removed), orthography, removed)
        case = orthography.case if case == "auto" else case
        recase = _recasing(usual_case(lines) if case == "auto" else case, orthography.dotless_i or is_turkic(lines))
        lines = [composed(recase(line)) for line in lines]
    tags = iter(kept)
    return [re.sub(_KEPT_TAG, lambda _: next(tags), line) if kept else line for line in lines], +removed


def _respelled(lines: list[str], orthography: Orthography, removed: Counter[str]) -> list[str]:
    """Remove single quotes, apply the replacements, and spell out numbers."""
    as_letters = orthography.signs.union(orthography.keep, orthography.keep_before_letters)
    listed = {*orthography.keep, *orthography.keep_before_letters}
    if "'" not in listed:
        in_rules = as_letters - set(APOSTROPHES)
        apostrophes = Apostrophes(lines, lambda x: is_letter(x) or x in in_rules, as_letters - {"'"})
        lines = [apostrophes.without_quotes(line, removed) for line in lines]
    named = as_letters.union(*orthography.delete, *dict(orthography.map))
    lines = [orthography.replaced(straightened(line, named), BREAK) for line in lines]
    if not orthography.language:
        return lines
    spelled = (with_numbers_spelled(line, orthography.language, listed, BREAK) for line in lines)
    return [straightened(x.upper() if line.isupper() else x, named) for line, x in zip(lines, spelled, strict=True)]


def _without_signs(lines: list[str], orthography: Orthography, removed: Counter[str]) -> list[str]:
    own = orthography.signs.union(orthography.keep_before_letters, "'")
    run = "".join(own)

    def drop(match: re.Match[str]) -> str:
        line, at, sign = match.string, match.start(), match[0]
        if sign in own:
            before = line[max(0, at - _LONGEST_SIGN) : at].rstrip(run)[-1:]
            after = line[at + 1 : at + 1 + _LONGEST_SIGN].lstrip(run)[:1]
            if is_letter(after) or (is_letter(before) and sign not in orthography.keep_before_letters):
                return sign
        replacement = _replacement(line, at)
        if replacement != sign:
            removed[sign] += 1
        return replacement

    alphabet = set(itertools.chain.from_iterable(lines)) - {_KEPT_TAG}
    if "'" not in (*orthography.keep, *orthography.keep_before_letters):  # those that are left belong to words
        alphabet.discard("'")
    signs = "".join(sorted(x for x in alphabet if not (is_letter(x) or x.isspace())))
    pattern = re.compile(f"[{re.escape(signs)}|]")
    return [pattern.sub(drop, line) for line in lines]


def _replacement(line: str, at: int) -> str:
    """Return what replaces the non-letter at `at`: a gap, nothing, or for a needed joiner, itself."""
    before, character, after = line[at - 1 : at], line[at], line[at + 1 : at + 2]
    if _WITHIN_A_NUMBER.fullmatch(before + character + after):
        return character
    if character in _JOINERS:  # kept inside a word, and after a virama, where it shapes the word's last letter
        needed = is_letter(before) and (is_letter(after) or unicodedata.combining(before) == _VIRAMA)
        return character if needed else ""
    invisible = unicodedata.category(character) == "Cf" and character != "\u200b"  # U+200B separates Khmer words
    joins = invisible or character in _WITHIN_WORDS or _MARK_WITHIN_A_WORD.fullmatch(before + character + after)
    return "" if joins else BREAK


def usual_case(lines: Sequence[str]) -> str:
    """Return `upper` if nearly all lines are in capitals, and otherwise `lower`."""
    capitals = [line.replace("ß", "").isupper() for line in lines if line.lower() != line or line.islower()]
    return "upper" if sum(capitals) >= 0.9 * len(capitals) > 0 else "lower"


def is_turkic(lines: Sequence[str]) -> bool:
    """Return whether I pairs with a dotless i. The threshold keeps a few Turkish names from deciding that."""
    turkic = sum(line.count("İ") + line.count("\u0131") for line in lines)
    return turkic > 0.1 * sum(line.count("I") + line.count("i") for line in lines)


def _recasing(case: str, dotless_i: bool) -> Callable[[str], str]:
    if case == "keep":
        return str
    small_i, capital_i = ("\u0131", "İ") if dotless_i else ("i", "I")
    if case == "lower":
        return lambda line: line.replace("I", small_i).replace("İ", "i").lower()
    return lambda line: "ß".join(part.upper() for part in line.replace("i", capital_i).split("ß"))
