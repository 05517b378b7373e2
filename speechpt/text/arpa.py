"""Rewrite an ARPA file, as any tool writes it, into the strict form that KenLM reads."""

import io
import itertools
import json
import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import IO

from speechpt.errors import UserError
from speechpt.text.kneser_ney import BEGIN, END, UNKNOWN
from speechpt.util.console import count, say

MAX_ORDER = 6  # that KenLM's bindings are built for
RARE = -7.0  # log10 probability of an unknown word, in a model that gives none
_NEVER = -99.0
_MARKERS = {"<s>": BEGIN, "</s>": END, "<unk>": UNKNOWN, "!enter": BEGIN, "!exit": END, "!!unk": UNKNOWN}  # and HTK's
_FIELDS = re.compile(r"[^ \t\r\n]+")  # any other space may be a word
_COUNT = re.compile(r"ngram\s+(\d{1,3})\s*=\s*(\d{1,12})", re.IGNORECASE)
_SECTION = re.compile(r"\\(\d{1,3})-grams?\s*:?", re.IGNORECASE)

Entry = tuple[float, list[str], float]  # an n-gram's log-probability, words and back-off weight


def rewrite(source: IO[bytes], name: str, dest: IO[bytes], complete: bool = False) -> None:
    """Copy the model with tabs, true counts, all three markers, and at least two and at most `MAX_ORDER` orders.

    To `complete` it takes memory for the whole model.
    """
    data = io.BufferedReader(source)  # type: ignore[type-var]
    encoding = json.detect_encoding(data.peek(4))
    lines = enumerate(io.TextIOWrapper(data, encoding, "surrogateescape" if "8" in encoding else "replace"), 1)
    promised: dict[int, int] = {}
    counts: Counter[int] = Counter()
    with tempfile.TemporaryFile() as body:
        entries = _entries(lines, name, promised)
        for order, line in _usable(_completed(entries) if complete else entries, name):
            counts[order] += 1
            body.write(line.encode(errors="surrogateescape"))
        orders = range(1, max(2, *counts) + 1)
        dest.write(b"\\data\\\n" + "".join(f"ngram {order}={counts[order]}\n" for order in orders).encode())
        body.seek(0)
        for order in orders:
            dest.write(f"\n\\{order}-grams:\n".encode())
            written = itertools.islice(body, counts[order])
            dest.writelines(written if order < orders[-1] else (x.rpartition(b"\t")[0] + b"\n" for x in written))
    dest.write(b"\n\\end\\\n")
    if (longest := max((order for order, size in promised.items() if size), default=0)) > MAX_ORDER:
        say(f"Warning: {name} has order {longest}, and the search takes up to {MAX_ORDER}. Using only those.")


def _entries(lines: Iterator[tuple[int, str]], name: str, promised: dict[int, int]) -> Iterator[Entry]:
    """Yield the n-grams. Fill `promised` with the header's counts."""
    for _, line in lines:
        if line.strip() in ("iARPA", "qARPA"):
            raise UserError(
                f"{name} is in IRSTLM's own form. Make it ARPA with `compile-lm --text=yes {name} lm.arpa`."
            )
        if line.rpartition("\0")[2].strip().lower() == "\\data\\":  # zeros end a header of tar's
            break
    else:
        raise _not_whole(name, "it has no line `\\data\\`")
    order = 0
    found: Counter[int] = Counter()
    for number, line in lines:
        if not (fields := _FIELDS.findall(line)) or fields[0].startswith("#"):
            continue
        if fields[0].lower() == "\\end\\":
            if lacking := sum(max(0, size - found[n]) for n, size in promised.items()):
                say(f"Warning: {name} has {count(lacking, 'n-gram')} fewer than its header says. Using those it has.")
            return
        if fields[0].startswith("\\") and (section := _SECTION.fullmatch(line.strip())):
            if int(section[1]) <= order:
                raise _not_whole(name, f"line {number} begins the {section[1]}-grams after the {order}-grams")
            order = int(section[1])
        elif order:
            found[order] += 1
            yield _entry(fields, order, f"line {number}", name)
        elif size := _COUNT.fullmatch(line.strip()):
            promised[int(size[1])] = int(size[2])
    if not found or any(found[n] < size for n, size in promised.items()):
        raise _not_whole(name, "it is cut off")


def _entry(fields: list[str], order: int, where: str, name: str) -> Entry:
    try:
        probability, *backoff = (float(x.replace(",", ".")) for x in (fields[0], *fields[order + 1 :]))
        if len(fields) <= order or len(backoff) > 1:
            raise ValueError
    except ValueError:
        raise _not_whole(name, f"{where} is not a probability and {count(order, 'word')}") from None
    words = [_MARKERS.get(x.lower(), x) if x[0] in "<!" else x for x in fields[1 : order + 1]]
    weight = backoff[0] if backoff and not math.isnan(backoff[0]) else 0.0
    return min(0.0, probability) if probability > _NEVER else _NEVER, words, max(_NEVER, min(weight, -_NEVER))


def _completed(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Add the ends of n-grams that pruning removed, as backing off scores them. KenLM has room for only a few."""
    model = {tuple(words): (probability, backoff) for probability, words, backoff in entries}

    def probability_of(words: tuple[str, ...]) -> float:
        if words not in model:
            if len(words) > 2:
                probability_of(words[:-1])
            model[words] = min(0.0, model[words[:-1]][1] + probability_of(words[1:])), 0.0
        return model[words][0]

    for words in [x for x in model if len(x) > 2]:
        probability_of(words[1:])
    return ((model[words][0], list(words), model[words][1]) for words in sorted(model, key=len))


def _usable(entries: Iterator[Entry], name: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its order. Drop repeats, and n-grams whose words or history the model lacks."""
    words: set[str] = set()
    histories: set[int] = set()  # hashes of the n-grams of the order below
    present: set[int] = set()
    order, orphans = 1, 0

    def missing_markers() -> Iterator[tuple[int, str]]:
        for marker, probability in ((UNKNOWN, RARE), (BEGIN, _NEVER), (END, -1.0)):
            if marker not in words:
                words.add(marker)
                present.add(hash(marker))
                yield 1, f"{probability}\t{marker}\t0\n"

    for probability, ngram, backoff in entries:
        if len(ngram) > MAX_ORDER:
            continue
        if len(ngram) > order:
            yield from missing_markers()
            order, histories, present = len(ngram), present, set()
        text = " ".join(ngram)
        if order > 1 and not (hash(text.rpartition(" ")[0]) in histories and ngram[-1] in words):
            orphans += 1
        elif hash(text) not in present:
            present.add(hash(text))
            if order == 1:
                words.add(text)
            yield order, f"{probability:.7g}\t{text}\t{backoff:.7g}\n"
    yield from missing_markers()
    if orphans:
        say(f"Warning: passing over {count(orphans, 'n-gram')} of {name} whose words or beginnings it does not list.")


def _not_whole(name: str, cause: str) -> UserError:
    return UserError(
        f"{name} is not a whole ARPA or KenLM file: {cause}. Fetch it again, or write one from text with `speechpt lm`."
    )
