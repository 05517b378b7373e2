"""Propose an orthography from the way in which a corpus uses its signs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from speechpt.text.apostrophes import straightened
from speechpt.text.letters import UNSPACED, composed, decomposed, is_letter, letters_in
from speechpt.text.lookalikes import folds
from speechpt.text.normalise import is_turkic, spoken_text, usual_case
from speechpt.text.numbers import counting_language, has_number
from speechpt.text.orthography import Orthography

_ENDS_A_CLAUSE = ":!?"  # prose puts a space after these, so a letter after one is strong evidence
_RARE_IN_PROSE = "=~^#%$+@\\°\u00b7\u2236\u02f8\u00a7\u00ac\u2260\u2021"
_JOINS_IN_PROSE = '-\u2010\u2011./_&*"'  # as in well-known, U.S. and and/or, so most words must have them
_ONSETS = "!?#=\u2260\u2021/|"  # clicks and the glottal stop, as typewriters have them
_SIGNS = re.compile(f"[{re.escape(_ENDS_A_CLAUSE + _RARE_IN_PROSE + _JOINS_IN_PROSE)}|]")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_ADDRESS = re.compile(r"://|^\W*www\.|\w@\w+\.\w")
_LEAST_SHARE = 0.0002  # of the words, under which a sign is a slip
_COMMON_SHARE = 0.2
_TONE_SIGNS = "˥˦˧˨˩ꜛꜜ⁰¹²³⁴⁵⁶⁷⁸⁹\u0e48\u0e49\u0e4a\u0e4b\u0ec8\u0ec9\u0eca\u0ecb"
_TONE_ACCENTS = "\u0300\u0301\u0302\u0304\u030b\u030c\u030d\u030f\u1dc4\u1dc5"
_VIETNAMESE = "\u0300\u0301\u0303\u0309\u0323"


def propose(texts: Sequence[str], case: str = "auto") -> Orthography:
    """Return the rules that the texts show. A `case` other than `auto` is taken as it is."""
    lines = spoken_text(texts)
    written = Counter(word for line in lines for word in line.split())
    tokens = Counter({word: times for word, times in written.items() if not _ADDRESS.search(word)})
    keep, before_letters = _signs_in_words(tokens, Counter(line.split()[-1] for line in lines if line.strip()))
    clicks = {"|": "\u01c0", "||": "\u01c1"} if "|" in before_letters else {}
    words = _words(tokens, keep | before_letters)
    if case == "auto":
        case = "keep" if _case_has_a_meaning(words) else usual_case(lines)
    replacements = folds(words) | clicks
    orthography = Orthography(
        case=case,
        keep=tuple(sorted(keep - replacements.keys() - {"|"})),
        keep_before_letters=tuple(sorted(before_letters - replacements.keys())),
        map=tuple(sorted((composed(old), composed(new)) for old, new in replacements.items())),
        tones=tuple(sorted(_tones(words))),
        dotless_i=case != "keep" and is_turkic(lines),
    )
    if any(map(has_number, words)):
        return replace(orthography, language=counting_language({word.lower() for word in words}))
    return orthography


def _signs_in_words(tokens: Counter[str], line_ends: Counter[str]) -> tuple[set[str], set[str]]:
    """Return the signs that are part of words, and those that are so only before a letter."""
    places: Counter[tuple[str, str]] = Counter()  # by a sign, and where it stands
    having: Counter[str] = Counter()  # words that have the sign before a letter
    for token, times in tokens.items():
        found = [(match[0], _place(token, match.start())) for match in _SIGNS.finditer(token)]
        for sign, place in found:
            last = line_ends[token] if place == "end" else 0
            places.update({(sign, place): times - last, (sign, "line end"): last})
        having.update(dict.fromkeys({sign for sign, place in found if place in ("inside", "start")}, times))
    keep: set[str] = set()
    before_letters: set[str] = set()
    for sign, words in having.items():
        inside, start, end, last, other = (places[sign, x] for x in ("inside", "start", "end", "line end", "other"))
        as_letter = inside + start * (sign in _ONSETS)
        share = as_letter / (inside + start + end + last + other)
        if words < _LEAST_SHARE * tokens.total() or (sign == "|" and not start > inside + end + last + other):
            continue
        if sign in "/|" and start > max(inside, end + last, other):
            before_letters.add(sign)
        elif sign in _ENDS_A_CLAUSE and (share >= 0.25 or (words >= 3 and words >= 0.02 * tokens.total())):
            ends_words = sign == ":" or (sign == "?" and end >= max(1, last))
            (keep if ends_words else before_letters).add(sign)
        elif share > 0.5 and sign in _RARE_IN_PROSE and not _is_catalan(sign, tokens):
            keep.add(sign)
        elif share > 0.5 and as_letter >= 3 and words >= _COMMON_SHARE * tokens.total():
            (before_letters if sign in '."' else keep).add(sign)
    return keep, before_letters


def _place(token: str, at: int) -> str:
    """Say whether a sign is `inside` a word, at its `start` or `end`, or none of these."""
    sign = token[at]
    before, after = token[max(0, at - 3) : at].rstrip(sign)[-1:], token[at + 1 : at + 4].lstrip(sign)[:1]
    if _UNSPACED.search(before + after) or before.isdecimal() or after.isdecimal():
        return "other"
    if not is_letter(after):
        return "end" if is_letter(before) else "other"
    if not is_letter(before):
        return "start"
    lacks_its_space = sign in ":!?." and before.isupper() != after.isupper() and at > 1 and before.isalpha()
    return "other" if lacks_its_space else "inside"


def _is_catalan(sign: str, tokens: Counter[str]) -> bool:
    return sign == "\u00b7" and any("l\u00b7l" in token.lower() for token in tokens)


def _words(tokens: Counter[str], signs: set[str]) -> Counter[str]:
    """Split the written tokens at the signs that are no letters."""
    others = {x for x in set("".join(tokens)) if not is_letter(x)} - signs - set("\u200c\u200d")
    table = {ord(x): " " if straightened(x) != "'" else "'" for x in others}
    words: Counter[str] = Counter()
    for token, times in tokens.items():
        for word in token.translate(table).split():
            words[word.strip("'")] += times
    return words


def _case_has_a_meaning(words: Counter[str]) -> bool:
    """Return whether many words have a capital after a small letter, as in SAMPA and Buckwalter's Arabic."""
    mixed = [word for word in words if re.search("[a-z][A-Z]", word) and not re.match("Ma?c[A-Z]|i[A-Z][a-z]{2}", word)]
    share = sum(words[word] for word in mixed) / max(1, words.total())
    return share >= (0.12 if len(mixed) >= 3 else 0.5)


def _tones(words: Counter[str]) -> set[str]:
    """Return tone letters, and the accents of a corpus that uses them as tone languages do."""
    letters: Counter[str] = Counter()
    for word, times in words.items():
        for letter in letters_in(word.lower()):
            letters[letter] += times
    alphabet = set(decomposed("".join(letters)))
    tones = alphabet & set(_TONE_SIGNS)
    if sum(times for word, times in words.items() if re.search(r"[^\W\d]\d", word)) > 0.3 * words.total():
        tones |= alphabet & set("0123456789")
    if sum(times for letter, times in letters.items() if "\u0309" in decomposed(letter)) > 0.005 * letters.total():
        return tones | set(_VIETNAMESE)
    accented = {x: times for x, times in letters.items() if not set(decomposed(x)).isdisjoint(_TONE_ACCENTS)}
    on_rare_letters = any(len(x) > 1 and not "\u0400" <= x[0] <= "\u04ff" for x in accented)  # Cyrillic marks stress
    high_and_low = sum({composed(f"{x}\u0301"), composed(f"{x}\u0300")} <= accented.keys() for x in "aeiou") >= 4
    if (on_rare_letters or high_and_low) and sum(accented.values()) >= 0.06 * letters.total():
        tones |= alphabet & set(_TONE_ACCENTS)
    return tones
