"""A language's spelling rules, and the text file that holds them beside manifests and in checkpoints."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from speechpt.errors import UserError
from speechpt.text.letters import composed, decomposed, is_letter, letters_in, visible
from speechpt.util.paths import Place
from speechpt.util.text_files import Readable, read_lines

ORTHOGRAPHY = "orthography.txt"
CASES = ("auto", "lower", "upper", "keep")

_HELP = {
    "language": "A code such as en, de or sw, in which numbers are spelled out. Without one, their clips are left out.",
    "case": "lower, upper or keep.",
    "keep": "Signs that are letters wherever they touch a word, such as : for length. Other signs become spaces.",
    "keep before letters": "Signs that are letters unless they end a word, such as ! for a click.",
    "delete": "Signs or letters to remove without dividing the word, such as - and = between morphemes.",
    "map": "One replacement on each line, as in `map: ng > ŋ`. The longest match wins.",
    "multigraphs": "Letters that the model takes as one symbol, such as ch ng.",
    "tones": "Tone marks. They stay in the labels, and can be left out of a score.",
    "dotless i": "yes: the small letter of I has no dot, as in Turkish.",
    "raw": "yes: punctuation and case stay as they are, and only `delete` and `map` change the text.",
}
_SETTING = re.compile(r'"?([^\W\d][\w -]*?)"? *(?:[:=\t]\s*(.*))?')
_ARROW = re.compile(r"\s+(?:[-=]?>|→|=)(?:\s+|$)|(?<=.)(?:[-=]>|→|>)")
_CODE_POINT = re.compile(r"[Uu]\+([0-9A-Fa-f]{5}(?![0-9A-Fa-f])|[0-9A-Fa-f]{4})")
_FLAGS = {"yes": True, "true": True, "no": False, "false": False, "": False}


@dataclass(frozen=True)
class Orthography:
    """The default has no rule of its own. All text is in NFC, and the lists are sorted."""

    language: str = ""
    case: str = "auto"
    keep: tuple[str, ...] = ()
    keep_before_letters: tuple[str, ...] = ()
    delete: tuple[str, ...] = ()
    map: tuple[tuple[str, str], ...] = ()
    multigraphs: tuple[str, ...] = ()
    tones: tuple[str, ...] = ()
    dotless_i: bool = False
    raw: bool = False

    @cached_property
    def signs(self) -> frozenset[str]:
        """The signs that are kept wherever they touch a word. Naming one in another rule keeps it too."""
        named = "".join([*self.keep, *self.multigraphs, *self.tones, *(new for _, new in self.map)])
        return frozenset(x for x in named if not is_letter(x) and not x.isspace()) - set(self.keep_before_letters)

    def replaced(self, text: str, space: str = " ") -> str:
        """Apply `map` and `delete` in one pass. They see a letter and its marks apart, composed in Unicode or not."""
        if not self._replacements:
            return text
        changed = self._replaced.sub(lambda x: self._replacements[x[0]].replace(" ", space), decomposed(text))
        return composed(changed)

    def symbols(self, word: str) -> list[str]:
        """Split a word into a CTC head's symbols: multigraphs, and letters with their marks."""
        letters = letters_in(word)
        if not self.multigraphs:
            return letters
        symbols, at = [], 0
        while at < len(letters):
            sizes = (n for n in self._sizes if "".join(letters[at : at + n]).lower() in self._multigraphs)
            size = next(sizes, 1)
            symbols.append("".join(letters[at : at + size]))
            at += size
        return symbols

    def without_tones(self, text: str) -> str:
        """Remove the tone marks, also from letters that Unicode composes with them."""
        if not self.tones:
            return text
        return " ".join(composed(self._tones.sub("", decomposed(text))).split())

    @cached_property
    def _replacements(self) -> dict[str, str]:
        """A rule in small letters covers their capitals too, unless case has a meaning."""
        listed = dict.fromkeys(self.delete, "") | dict(self.map)
        small = {old: new for old, new in listed.items() if old.islower() and self.case != "keep"}
        rules = {recase(old): recase(new) for recase in (str.capitalize, str.upper) for old, new in small.items()}
        return {decomposed(old): new for old, new in (rules | listed).items()}

    @cached_property
    def _replaced(self) -> re.Pattern[str]:
        return _any_of(self._replacements)

    @cached_property
    def _tones(self) -> re.Pattern[str]:
        return _any_of(map(decomposed, self.tones))

    @cached_property
    def _multigraphs(self) -> frozenset[str]:
        return frozenset(x.lower() for x in self.multigraphs)

    @cached_property
    def _sizes(self) -> list[int]:
        return sorted({len(letters_in(x)) for x in self.multigraphs}, reverse=True)


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Match the longest. Part of a Korean syllable is no match, nor is a letter that only carries Arabic's hamza."""
    choices = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(f"(?:{choices})(?![\u11a8-\u11ff])(?<![\u0620-\u06d5](?=[\u0653-\u0655]))")


def shared_by(orthographies: Sequence[Orthography | None]) -> Orthography | None:
    """Return the rules for a model of several corpora: it keeps what any keeps, and changes what all change."""
    if not any(orthographies):
        return None
    every = [x or Orthography() for x in orthographies]
    rules: dict[str, Any] = {}
    for name in ("keep", "keep_before_letters", "multigraphs", "tones"):
        rules[name] = tuple(sorted({item for x in every for item in getattr(x, name)}))
    for name in ("delete", "map"):
        rules[name] = tuple(sorted(set.intersection(*(set(getattr(x, name)) for x in every))))
    for name in ("language", "case", "dotless_i", "raw"):
        if len(values := {getattr(x, name) for x in orthographies if x}) == 1:
            rules[name] = values.pop()
    rules["keep_before_letters"] = tuple(x for x in rules["keep_before_letters"] if x not in rules["keep"])
    return Orthography(**rules)


def format_orthography(orthography: Orthography, title: str = "The spelling rules of the transcripts.") -> str:
    """Return the file, with a comment on each setting."""
    lines = [f"# {title}", "# Put spaces between the items of a list. U+0301 names a character, and ◌ carries a mark."]
    for key, explanation in _HELP.items():
        value = getattr(orthography, key.replace(" ", "_"))
        if key == "map":
            values = [f"{_written(old)} > {_written(new)}" for old, new in value] or [""]
        elif isinstance(value, tuple):
            values = [" ".join(map(_written, value))]
        else:
            values = ["yes" if value is True else value or ""]
        if value is not False:
            lines += ["", f"# {explanation}", *(f"{key}: {x}".rstrip() for x in values)]
    return "\n".join(lines) + "\n"


def _written(item: str) -> str:
    """Write by their code points the characters that would not show, or would be read as the file's own syntax."""
    syntax = " ◌#,;>→[]" + "\"'" * (len(item) > 1)
    text = "".join(x if x.isprintable() and x not in syntax else f"U+{ord(x):04X}" for x in item)
    return visible(text if _CODE_POINT.sub(_character, text) == item else "".join(f"U+{ord(x):04X}" for x in item))


def orthography_in(folder: Place) -> Orthography | None:
    file = folder / ORTHOGRAPHY
    return read_orthography(file) if file.exists() else None


def read_orthography(file: Readable) -> Orthography:
    return parse_orthography(read_lines(file), str(file))


def parse_orthography(lines: Iterable[str], source: str) -> Orthography:
    """Read `setting: value` lines. A list may go on over further lines of the same name, or indented ones."""
    rules: dict[str, Any] = {}
    key = ""
    for number, line in enumerate(lines, 1):
        text = re.sub(r"^#.*|\s#\s+\w.*", "", re.sub(r"(\s)\s+", r"\1", line.strip())).strip()
        try:
            if text:
                key, value = _setting(text, key if line[0].isspace() else "")
                _add(rules, key, value)
        except ValueError as error:
            raise UserError(f"{source}, line {number}: {error}") from None
    rules = {name: x for name, x in rules.items() if x}
    rules["map"] = rules.get("map", {}).items()
    rules = {name: x if isinstance(x, str | bool) else tuple(sorted(x)) for name, x in rules.items()}
    orthography = Orthography(**rules)
    fates = [*orthography.keep, *orthography.keep_before_letters, *orthography.delete, *dict(orthography.map)]
    if twice := next((x for x in fates if fates.count(x) > 1), None):
        raise UserError(f"{source} has two rules for {visible(twice)!r}. Keep, delete or map it, and remove the other.")
    return orthography


def _setting(line: str, continued: str) -> tuple[str, str]:
    match = _SETTING.fullmatch(line)
    name = re.sub(r"[ _-]+", " ", match[1].lower()) if match else ""
    if match and (key := next((x for x in _HELP if name in (x, f"{x}s", x.removesuffix("s"))), None)):
        return key, match[2] or ""
    if continued and not (match and match[2] and difflib.get_close_matches(name, _HELP, 1, 0.8)):
        return continued, re.sub(r"^- +(?=\S)", "", line)
    near = "".join(f" Did you mean `{x}:`?" for x in difflib.get_close_matches(name, _HELP, 1))
    raise ValueError(
        f"{line[:60]!r} is not a setting.{near} Begin the line with # for a comment, or with one of these and a colon: "
        f"{', '.join(_HELP)}."
    )


def _add(rules: dict[str, Any], key: str, value: str) -> None:
    name = key.replace(" ", "_")
    if key == "map":
        for old, new in _mappings(value):
            if rules.setdefault(name, {}).setdefault(old, new) != new:
                raise ValueError(f"{old!r} is already mapped to {rules[name][old]!r}. Remove one of the two.")
    elif isinstance(getattr(Orthography, name), tuple):
        items = _items(value)
        if key.startswith("keep"):
            items = list("".join(items))
        if key != "delete":
            _check_writable("".join(items))
        rules.setdefault(name, set()).update(items)
    elif value:
        chosen = _choice(key, _item(value))
        if rules.setdefault(name, chosen) != chosen:
            raise ValueError(f"`{key}` is set twice. Remove one of the lines.")


def _choice(key: str, value: str) -> str | bool:
    if key == "language":
        if not re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8})*", value):
            raise ValueError(f"{value[:60]!r} is not a language's code. Give one such as en, de or pt-PT, or nothing.")
        return value
    if value.lower() not in (CASES if key == "case" else _FLAGS):
        wanted = "lower, upper or keep" if key == "case" else "yes or no"
        raise ValueError(f"`{key}` cannot be {value[:60]!r}. Give {wanted}.")
    return value.lower() if key == "case" else _FLAGS[value.lower()]


def _mappings(value: str) -> list[tuple[str, str]]:
    """Read `a > b`, or several with commas between."""
    pairs = []
    for rule in filter(None, re.split(r"(?<=\S)[,;]\s+(?=\S+\s*(?:[-=]?>|→))", value)):
        sides = _ARROW.split(rule)
        if len(sides) != 2 or len(_item(sides[0]).split()) != 1:
            raise ValueError(
                f"{rule[:60]!r} is not one replacement. Write each on its own line, as in `map: ng > ŋ`, with no space "
                "in what is replaced."
            )
        pairs.append((_item(sides[0]), _item(sides[1])))
        _check_writable(pairs[-1][1])
    return pairs


def _items(value: str) -> list[str]:
    """Split at spaces. Commas between the items, and brackets around them all, are how many people write a list."""
    items = re.sub(r"^\[(?=\S)(.*\S|)\]$", r"\1", value).split()
    if len(items) == 1 and len(parts := items[0].split(",")) > 1 and all(parts):
        items = parts
    items = [x[:-1] if len(x) > 1 and x[-1] in ",;" else x for x in items]
    if any(x.strip() != x or not x for x in map(_item, items)):
        raise ValueError("a list cannot hold a space or an empty item. Remove it.")
    return list(map(_item, items))


def _item(text: str) -> str:
    text = text.strip()
    if len(text) > 1 and text[0] + text[-1] in ('""', "“”") + ("''",) * (len(text) > 2):
        text = text[1:-1]
    return composed(_CODE_POINT.sub(_character, text.replace("◌", "")))


def _character(match: re.Match[str]) -> str:
    if unicodedata.category(character := chr(int(match[1], 16))) == "Cs":
        raise ValueError(f"{match[0]} is half of a character. Type the character itself.")
    return character


def _check_writable(text: str) -> None:
    if "|" in text:
        raise ValueError(
            "`|` ends a word in label files, so it cannot be a letter. For a click, write `map: | > U+01C0`."
        )
