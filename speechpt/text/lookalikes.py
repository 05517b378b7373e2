# ruff: noqa: RUF001
"""Letters that look the same, and that Unicode's NFC leaves apart."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from speechpt.text.letters import decomposed, script_of


class Pair(NamedTuple):
    usual: str
    other: str
    unless: str = ""  # letters of the languages in which the two differ


# Sequences that imitate a letter which has its own code point.
_IMITATIONS = {
    **{f"{old}\u0d4d\u200d": new for old, new in zip("ണനരലളക", "ൺൻർൽൾൿ", strict=True)},  # Malayalam's chillus
    **{"\u0d05\u0d3e": "ആ", "\u0d07\u0d57": "ഈ", "\u0d09\u0d57": "ഊ", "\u0d12\u0d3e": "ഓ", "\u0d46\u0d46": "\u0d48"},
    **{"\u09a4\u09cd\u200d": "ৎ", "\u0985\u09be": "আ"},  # Bengali
    **{"\u0905\u093e": "आ", "\u0905\u094b": "ओ", "\u0905\u094c": "औ", "\u0905\u0949": "ऑ", "\u090f\u0947": "ऐ"},
    **{"\u093e\u0947": "\u094b", "\u093e\u0948": "\u094c", "\u093e\u0945": "\u0949", "\u0906\u0945": "ऑ"},
    **{"\u0905\u093e\u0947": "ओ", "\u0905\u093e\u0948": "औ", "\u0906\u0947": "ओ", "\u0906\u0948": "औ"},
    **{"\u0a05\u0a3e": "ਆ", "\u0a72\u0a3f": "ਇ", "\u0a72\u0a40": "ਈ", "\u0a73\u0a41": "ਉ", "\u0a72\u0a47": "ਏ"},
    **{"\u0a85\u0abe": "આ", "\u0a85\u0ac7": "એ", "\u0a85\u0acb": "ઓ", "\u0b05\u0b3e": "ଆ"},  # Gujarati and Odia
    **{"\u0d85\u0dcf": "ආ", "\u0d85\u0dd0": "ඇ", "\u0d85\u0dd1": "ඈ", "\u0d91\u0dca": "ඒ"},  # Sinhala
    **{"\u0e4d\u0e32": "\u0e33", "\u0e40\u0e40": "แ", "\u0ecd\u0eb2": "\u0eb3", "\u0ec0\u0ec0": "ແ"},  # Thai and Lao
    **{f"\u0e4d{tone}\u0e32": f"{tone}\u0e33" for tone in "\u0e48\u0e49\u0e4a\u0e4b"},
    **{"\u0eab\u0e99": "ໜ", "\u0eab\u0ea1": "ໝ", "\u17c1\u17b8": "\u17be"},
    **{"\u05f0": "\u05d5\u05d5", "\u05f2": "\u05d9\u05d9"},
}
_PASHTO_AND_UYGHUR = "ښږځڅټډړڼۍېۇۈۋڭ"
_PAIRS = (
    Pair("\u06cc", "\u064a", _PASHTO_AND_UYGHUR),  # Persian and Arabic yeh
    Pair("\u06cc", "\u0649", _PASHTO_AND_UYGHUR),
    Pair("\u06a9", "\u0643"),  # kaf
    Pair("\u06c1", "\u0647", "\u06d5"),  # Urdu and Arabic heh
    Pair("\u06c3", "\u0629"),
    Pair("\u06d5", "\u0647\u200c", "\u06c1"),  # Kurdish ae
    Pair("\u0647\u0654", "\u06c0"),
    Pair("\u0d7b\u0d4d\u0d31", "\u0d28\u0d4d\u0d31"),  # Malayalam's nta
    Pair("\u0d57", "\u0d4c"),
    Pair("\u0bb8\u0bcd\u0bb0\u0bc0", "\u0bb6\u0bcd\u0bb0\u0bc0"),  # Tamil's sri
    Pair("ș", "ş"),
    Pair("ț", "ţ"),
    Pair("ə", "ǝ"),
    Pair("g", "ɡ"),
    Pair("đ", "ð", "þθ"),
    Pair("ɖ", "ð", "þθđ"),
    Pair("ɖ", "đ"),
    Pair("ŋ", "ƞ"),
    Pair("ʔ", "ɂ"),
    Pair("ǧ", "ğ"),
    Pair("\u0323", "\u0329", "ˈː"),  # Yoruba's dot or line below
    Pair("\u0331", "\u0332"),
    Pair("\u0331", "\u0320", "ˈː"),
    Pair("ʼ", "'", "ʻ"),
    Pair("ʻ", "'", "ʼ"),
    Pair("ꞌ", "'"),
    Pair("ʼ", "ꞌ"),
    Pair("ː", "꞉"),
    Pair("ː", ":"),
    Pair("ः", ":"),
    Pair("ӏ", "і", "їєґәўң"),  # the palochka
)
# Pairs that may be two letters of one language. They are reported where one word has both spellings.
_DOUBTFUL = (
    *("\u064a\u0649", "\u06cc\u064a", "\u0647\u06be", "\u06c1\u06be", "\u0647\u06d5", "\u06a9\u06aa", "\u09b0\u09f0"),
    *("ǃ!", "ʔ?", "ǂ≠", "aɑ", "ʻʼ", "ʻ'", "ʼ'", "ʿʻ", "ʾʼ", "ӏ1", "ဝ၀", "ー一", "カ力", "ニ二", "ロ口", "へヘ", "エ工"),
)
# Each group is one shape in several scripts.
_SMALL = "aа cсϲ eе iі jј oоο pрρ sѕ xхχ yу hһ qԛ wԝ æӕ çҫ əә ɛεԑє ɔͻ ɣγ ɵө ßβ ɩι ʊυ vν kκ ɸφ ŋη ӏl ӏI"
_CAPITALS = "AАΑ BВΒ CС EЕΕ HНΗ IІΙ JЈ KКΚ MМΜ NΝ OОΟ PРΡ SЅ TТΤ XХΧ YУΥ ZΖ ӀI ӏi"
_ACROSS_SCRIPTS = (*_SMALL.split(), *_CAPITALS.split())
_SHAPES = set("".join(_ACROSS_SCRIPTS))
_OWN_LETTER = 0.005  # times for each word, under which a letter such as the okina is a slip for a keyboard's sign
_OUTWEIGHS = 4  # times as often, and the other form is the corpus's own


def folds(words: Counter[str]) -> dict[str, str]:
    """Return replacements that leave one encoding of each letter that these counted words write in two."""
    text = _Counts(words)
    found = {old: new for old, new in _IMITATIONS.items() if text.times(old) and text.times(new)}
    if any(old.endswith("\u0d4d\u200d") and text.times(old) for old in _IMITATIONS) and text.has_any("ൺൻർൽൾൿ"):
        found |= {old: new for old, new in _IMITATIONS.items() if old.endswith("\u0d4d\u200d")}
    for usual, other, unless in _PAIRS:
        if text.times(usual) and text.times(other) and not text.has_any(unless):
            is_a_slip = other.isascii() and text.times(usual) < _OWN_LETTER * words.total()
            is_outweighed = text.times(other) > _OUTWEIGHS * text.times(usual)
            old, new = (usual, other) if is_a_slip or is_outweighed else (other, usual)
            if old not in found and usual not in found:
                found[old] = new
    found = _across_scripts(words) | found
    return {old: found.get(new, new) for old, new in found.items() if found.get(new) != old}


def folds_into(letters: Collection[str]) -> dict[str, str]:
    """Return replacements for the look-alikes that a model with these letters cannot write, and has another form of."""
    known = set(decomposed("".join(letters))).union(letters)
    pairs = [*_IMITATIONS.items(), *((x.other, x.usual) for x in _PAIRS if x.other not in ":'")]
    pairs += [(new, old) for old, new in pairs] + [(x.other, x.usual) for x in _PAIRS if x.other == "'"]
    pairs += [(x.usual, x.other) for x in _PAIRS if x.other in ":'"]

    def writes(text: str) -> bool:
        return all(x in (letters if x.isalpha() else known) or x.upper() in letters for x in text)

    return {old: new for old, new in reversed(pairs) if writes(new) and not writes(old)}


def doubts(words: Counter[str]) -> Iterator[tuple[str, str]]:
    """Yield two words that differ only in letters that look alike, once for each pair of letters."""
    alphabet = set("".join(words))
    groups = (*_DOUBTFUL, *(group for group in _ACROSS_SCRIPTS if group.islower()))
    for one, other in dict.fromkeys((x, y) for group in groups for x in group for y in group if x < y):
        if one in alphabet and other in alphabet:
            twins = ((word, word.replace(a, b)) for a, b in ((one, other), (other, one)) for word in words if a in word)
            if found := next((pair for pair in twins if pair[1] in words and len(pair[0]) > 2), None):
                yield found


class _Counts:
    def __init__(self, words: Counter[str]) -> None:
        self._words = [(word.lower(), times) for word, times in words.items()]
        letters = "".join(set("".join(word for word, _ in self._words)))
        self._alphabet = set(letters + decomposed(letters))

    def has_any(self, letters: str) -> bool:
        return not self._alphabet.isdisjoint(letters)

    def times(self, text: str) -> int:
        if not self._alphabet.issuperset(text):
            return 0
        form = decomposed if script_of(text[0]) == "COMBINING" else str
        return sum(times * form(word).count(text) for word, times in self._words)


def _across_scripts(words: Counter[str]) -> dict[str, str]:
    """Fold a letter that stands among another script's letters, and hardly ever among those of its own.

    A word's script is that of its letters which have no look-alike.
    """
    alphabet = set("".join(words))
    if len({script_of(x) for x in alphabet if x.isalpha()} & {"LATIN", "CYRILLIC", "GREEK"}) < 2:
        return {}
    among: Counter[tuple[str, str]] = Counter()  # by a letter, and its word's script
    for word, times in words.items():
        letters = [x if x in _SHAPES else decomposed(x)[0] for x in word if x.isalpha() and script_of(x) != "MODIFIER"]
        scripts = {script_of(x) for x in letters if x not in _SHAPES}
        if not scripts:  # then by most of its letters
            scripts = {Counter(map(script_of, letters)).most_common(1)[0][0]} if len(letters) > 2 else set()
        for letter in _SHAPES.intersection(letters):
            among.update(dict.fromkeys(((letter, script) for script in scripts if len(scripts) == 1), times))
    present = set(decomposed("".join(alphabet)).lower()) | set("".join(alphabet).lower())
    found: dict[str, str] = {}
    for old, new in ((x, y) for group in _ACROSS_SCRIPTS for x in group for y in group if script_of(x) != script_of(y)):
        at_home = sum(among[x, script_of(old)] for x in {old, old.swapcase()})
        if new.lower() in present and among[old, script_of(new)] > 9 * at_home:
            found.setdefault(old, new)
    return {old: new for old, new in found.items() if new not in found}
