"""What counts as a letter in any script, and the forms that Unicode gives one."""

import itertools
import re
import unicodedata
from functools import cache
from typing import Literal

from speechpt.errors import UserError

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han, which are written without spaces between words.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3005\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"

# The marks that Unicode composes with some letters and not with others: accents, the nukta, hamza and kana's voicing.
# Vowel signs are not among them. They are letters in their own right.
_ACCENTS = (
    "\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\ufe20-\ufe2f\u0653-\u0655\u093c\u09bc\u0a3c\u0abc\u0b3c\u0cbc\u3099\u309a"
)
_TIES = "\u035c\u0361"  # join two letters, as in an affricate
_ACCENT = re.compile(f"[{_ACCENTS}]")
_LETTER = re.compile(rf"\S(?:[{_TIES}][^\s{_ACCENTS}]|[{_ACCENTS}])*|\s")
_EMOJI_MARKS = "\ufe0e\ufe0f\u20e3"
_WORD_SIGNS = "\u104c\u104d\u104e\u104f"  # Burmese words and particles, which Unicode classes as punctuation
_MAX_MARKS = 1000
# Typographic variants: ligatures and digraphs, radicals, Arabic's positional forms, full and half widths, bold letters.
_VARIANTS = re.compile(
    "[\u0132\u0133\u0149\u01c4-\u01cc\u01f1-\u01f3\u2e9f\u2ef3\u2f00-\u2fd5\ufb00-\ufdf9\ufe50-\ufe6b\ufe80-\ufefc"
    "\uff01-\uff5d\uff5f-\uffe2\uffe4-\uffee\U0001d400-\U0001d7ff]"
)
_SHAPING = re.compile("[\u0640\u034f\ufe00-\ufe0d\U000e0100-\U000e01ef]")  # tatweel, and selectors of a glyph


def composed(text: str) -> str:
    """Return the text in Unicode NFC, so that composed and decomposed accents compare equal."""
    return _normalised("NFC", text)


def decomposed(text: str) -> str:
    return _normalised("NFD", text)


def _normalised(form: Literal["NFC", "NFD"], text: str) -> str:
    if len(text) > _MAX_MARKS and not text.isascii():  # it takes quadratic time in a run of combining marks
        runs = itertools.groupby(text, lambda character: unicodedata.category(character) == "Mn")
        if any(marks and len(list(run)) > _MAX_MARKS for marks, run in runs):
            raise UserError(f"the transcript {text[:20]!r}... has over {_MAX_MARKS} marks on one letter. Correct it.")
    return unicodedata.normalize(form, text)


def plain_forms(text: str) -> str:
    """Replace typographic variants by the letters and signs that they show. Superscripts stay: they have a meaning."""
    if text.isascii():
        return text
    return composed(_VARIANTS.sub(lambda x: unicodedata.normalize("NFKC", x[0]).strip(), _SHAPING.sub("", text)))


def letters_in(text: str) -> list[str]:
    """Split into characters, each with its accents."""
    return _LETTER.findall(text) if _ACCENT.search(text) else list(text)


@cache
def is_letter(character: str) -> bool:
    """Return whether a character belongs in words under any orthography: a letter, a mark or a digit."""
    if character == "" or character in _EMOJI_MARKS:
        return False
    if character in _WORD_SIGNS:
        return True
    # Unicode classes tone letters as symbols.
    return unicodedata.category(character)[0] in "LMN" or unicodedata.name(character, "").startswith("MODIFIER LETTER")


@cache
def script_of(character: str) -> str:
    """Return the first word of a character's name, such as LATIN. The scripts of East Asia count as one."""
    name = unicodedata.name(character, "?")
    return "CJK" if name.startswith(("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "HANGUL")) else name.split()[0]


def visible(text: str) -> str:
    """Put a dotted circle under a mark that has no letter."""
    return f"◌{text}" if text and unicodedata.category(text[0]).startswith("M") else text
