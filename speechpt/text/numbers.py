"""Spell out numbers that stand alone, by the rules of Unicode's CLDR."""

import re
import unicodedata
from collections.abc import Collection
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from speechpt.text.letters import UNSPACED, is_letter

if TYPE_CHECKING:
    from unicode_rbnf import RbnfEngine

# All that may belong to one number, such as 10 500, 9:30 or 3-4.
_NUMBER = re.compile(r"\d+(?:(?:[.,:/'\u066b\u066c\u2010-\u2013-]|\s(?=\d{3}(?!\d)))\d+)*")
_WHOLE = re.compile(r"(?!0\d)\d{1,12}|(?!0)\d{1,3}(?:([.,'\s])\d{3}(?:\1\d{3}){1,2}|[.,'\s]000)")
_ENGLISH_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_UNITS = "%‰°§#№+=<>/\u00d7\u066a"  # and currencies: they are spoken, and not always where they are written
_UNSPACED = re.compile(f"[{UNSPACED}]")
_BARE_NUMBER = re.compile(rf"(?<![^\s{UNSPACED}])[\d¼-¾\u2150-\u215f][\d¼-¾\u2150-\u215f\W]*?(?![^\s{UNSPACED}])")
_YEARS_IN_HUNDREDS = ("en", "de", "nl", "sv", "da", "no", "nn")
_ALIASES = {"nb": "no", "tl": "fil", "cmn": "zh"}
_COUNTED = range(2, 11)
_LEAST_COUNTED = 8


def has_number(words: str, letters: Collection[str] = ()) -> bool:
    """Return whether a number stands alone in normalised text. Digits among the `letters` are no number."""
    return any(x.isnumeric() and x not in letters for number in _BARE_NUMBER.findall(words) for x in number)


def with_numbers_spelled(line: str, language: str, letters: Collection[str] = (), space: str = " ") -> str:
    """Spell out whole numbers. What can be read in several ways stays: 3.50, 9:30, 007, $5, and German's `3. Mai`."""

    def spell(match: re.Match[str]) -> str:
        number = match[0]
        before, after = line[max(0, match.start() - 3) : match.start()], line[match.end() : match.end() + 3]
        is_whole = _WHOLE.fullmatch(number) or (code.startswith("en") and _ENGLISH_THOUSANDS.fullmatch(number))
        if not is_whole or not _stands_alone(before, after, code) or any(x in letters for x in number):
            return number
        is_year = len(number) == 4 and 1100 <= int(number) < 2000 and code.partition("_")[0] in _YEARS_IN_HUNDREDS
        words = _spelled(int(re.sub(r"\D", "", number)), code, is_year)
        return words.replace(" ", space) + " " * number.count(" ") if words else number

    code = known_language(language)
    return _NUMBER.sub(spell, line) if code else line


def _stands_alone(before: str, after: str, code: str) -> bool:
    if any(is_letter(x) and not _UNSPACED.match(x) for x in (before[-1:], after[:1])):
        return False
    if any(x and (x in _UNITS or unicodedata.category(x) == "Sc") for x in (before.strip()[-1:], after.strip()[:1])):
        return False
    is_signed = re.search(r"(?<![^\s(])[-\u2212.,]$", before)
    is_ordinal = re.match(r"\.\s*\w", after) and not code.startswith("en")
    has_ending = re.match(r"['\u2019:-]\w", after) and not (code.startswith("en") and after[0] == "-")
    return not (is_signed or is_ordinal or has_ending or (after.startswith("年") and code != "ja"))


@cache
def known_language(language: str) -> str:
    """Return the library's name for a language's code, or nothing if it has no rules for it."""
    if not language:
        return ""
    base, _, rest = language.lower().replace("-", "_").partition("_")
    base = _ALIASES.get(base, base)
    names = {name.lower(): name for name in languages()}
    return names.get(f"{base}_{rest}") or names.get(base, "")


def languages() -> list[str]:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.get_supported_languages()


def counting_language(words: Collection[str]) -> str:
    """Return the language whose words for 2 to 10 are nearly all among these, if only one language is such."""
    if len(words) < _LEAST_COUNTED:  # loading every language takes a second
        return ""
    found = {
        code: sum(_spelled(number, code).lower() in words for number in _COUNTED)
        for code in languages()
        if "_" not in code
    }
    best = [code for code, times in found.items() if times == max(found.values()) >= _LEAST_COUNTED]
    return best[0] if len(best) == 1 else ""


@lru_cache(maxsize=10_000)
def _spelled(number: int, code: str, is_year: bool = False) -> str:
    """Return nothing where the library's rules fail."""
    from unicode_rbnf import FormatPurpose

    try:
        result = _engine(code).format_number(number, FormatPurpose.YEAR if is_year else FormatPurpose.CARDINAL)
    except Exception:  # its rules differ by language, and so do their errors
        return ""
    text = result.text_by_ruleset.get("spellout-cardinal", result.text).replace("\u200b", "").replace("\xad", "")
    return (
        ""
        if re.search(r"\d", text)
        else " ".join("".join(x if is_letter(x) or x in "'\u2019" else " " for x in text).split())
    )


@cache
def _engine(code: str) -> "RbnfEngine":
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(code)
