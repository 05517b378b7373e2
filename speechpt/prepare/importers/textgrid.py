"""Read Praat's TextGrids: long, short, chronological and binary. Each is a stream of numbers and strings."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from speechpt.errors import UserError
from speechpt.prepare.importers.documents import Annotation, Document, Tier, annotation
from speechpt.prepare.importers.trigraphs import decode_trigraphs
from speechpt.util.text_files import read_text

_BINARY = b"ooBinaryFile\x08TextGrid"
INTERVALS, POINTS = "IntervalTier", "TextTier"
# A string may run over lines, but not into the next interval, so that a lost quote costs one interval.
_NEXT_INTERVAL = r'[ \t]*(?:(?:intervals|points|item) ?\[|xmin ?=|! |[\d.]+(?: [\d.]+)* *$|")'
_TOKEN = re.compile(
    rf'"(?P<string>(?:[^"\n]|""|\n(?!{_NEXT_INTERVAL}))*)"(?=[ \t]*(?:$|[!"\d-])|\s+\w+ ?[=\[])'
    r'|"(?P<unescaped>.*)"[ \t]*$|(?P<broken>".*)|!.*|\[[^\]\n]{0,20}\]'
    r'|(?P<number>[-+]?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?)(?![^\s!])|[^\s="]+',
    re.MULTILINE,
)


class _Item(NamedTuple):
    """A string, with the numbers since the string before."""

    numbers: list[float]
    text: str
    line: int
    is_whole: bool = True


def read_textgrid(path: Path) -> Document:
    """Return every tier. Empty intervals are pauses, and are omitted. Stated counts are not relied on."""
    items = read_items(path)
    is_chronological = bool(items) and "chronological" in items[0].text
    names = {n + 1 for n, x in enumerate(items[:-1]) if x.text in (INTERVALS, POINTS) and not items[n + 1].numbers}
    if not names:
        raise UserError(f"{path} is not a TextGrid with tiers. Open it in Praat, and save it as a text file.")
    tiers: list[Tier] = []
    of_points = set()
    for index, (numbers, text, line, is_whole) in enumerate(items):
        if index in names:
            tiers.append(Tier(decode_trigraphs(text)))
            if items[index - 1].text == POINTS:
                of_points.add(tiers[-1])
        elif tiers and index + 1 not in names:
            if index - 1 in names:  # the tier's own start and end come first, and then its size
                numbers = numbers[2 if is_chronological else 3 :]
            tier = tiers[-1]
            if is_chronological and numbers and numbers[0].is_integer() and 0 < numbers[0] <= len(tiers):
                tier, numbers = tiers[int(numbers[0]) - 1], numbers[1:]
            if tier in of_points:
                tier.annotations.append(Annotation(0, 0, text, line, fault="it marks a point, and no stretch of time"))
            elif len(numbers) != 2 or not is_whole:
                if numbers or text:
                    tier.annotations.append(Annotation(0, 0, text, line, fault="its interval lacks a time or a quote"))
            elif text.strip():
                tier.annotations.append(annotation(numbers[0], numbers[1], decode_trigraphs(text), line))
    extent = items[min(names) - 1].numbers
    return Document(tiers, extent=(extent[0], extent[1]) if len(extent) > 1 else None)


def read_items(path: Path) -> list[_Item]:
    """Return the file's strings as Praat stores them, each with the numbers before it."""
    with suppress(OSError), path.open("rb") as file:  # `read_text` reports the error
        if file.read(len(_BINARY)) == _BINARY:
            try:
                return list(_binary_items(io.BytesIO(file.read())))
            except (struct.error, UnicodeDecodeError):
                raise UserError(f"{path} is a binary TextGrid that is cut off. Save it again in Praat.") from None
    return list(_text_items(read_text(path)))


def _text_items(text: str) -> Iterator[_Item]:
    numbers: list[float] = []
    line, counted = 1, 0
    for token in _TOKEN.finditer(text):
        if kind := token.lastgroup:
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            if kind == "number":
                numbers.append(float(token[kind].replace(",", ".")))
            else:
                yield _Item(numbers, token[kind].replace('""', '"'), line, kind != "broken")
                numbers = []
    if numbers:
        yield _Item(numbers, "", line, is_whole=False)


def _binary_items(data: io.BytesIO) -> Iterator[_Item]:
    def read(layout: str) -> list:
        return list(struct.unpack(f">{layout}", data.read(struct.calcsize(f">{layout}"))))

    def string() -> str:
        if (length := read("H")[0]) < 0xFFFF:
            return read(f"{length}s")[0].decode("latin-1")
        text = b""
        for _ in range(read("H")[0]):  # the length counts characters, of which some take two units of UTF-16
            text += (unit := read("2s")[0]) + (read("2s")[0] if 0xD8 <= unit[0] <= 0xDB else b"")
        return text.decode("utf-16-be")

    *numbers, exists = read("dd?")
    for _ in range(read("i")[0] if exists else 0):
        kind = read(f"{read('B')[0]}s")[0].decode("latin-1")
        yield from (_Item(numbers, kind, 0), _Item([], string(), 0))
        before = read("ddi")
        for _ in range(before[2]):
            yield _Item(before + read("dd" if kind == INTERVALS else "d"), string(), 0)
            before = []
        numbers = before  # of a tier that is empty
