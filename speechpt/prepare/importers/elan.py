"""Read ELAN's `.eaf` files."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from speechpt.errors import UserError
from speechpt.prepare.importers.documents import Annotation, Document, Media, Tier, annotation

UNALIGNED = "its annotation is not aligned in time"
_DEEPEST = 100  # tiers that depend on each other

_Place = tuple[float | None, float | None, tuple[int, ...]]  # a start, an end, and the rank among those that share them


def read_elan(path: Path) -> Document:
    """Return every tier, with times as ELAN shows them: a recording's own `origin` has yet to be added.

    An annotation with no times of its own, such as a word of a subdivision, has those of the whole that it is part of.
    """
    root, lines = _parse(path)
    if root.tag != "ANNOTATION_DOCUMENT":
        raise UserError(f"{path} is XML, but not an ELAN document. Save it from ELAN as .eaf.")
    slots = {x.get("TIME_SLOT_ID", ""): _seconds(x.get("TIME_VALUE")) for x in root.iter("TIME_SLOT")}
    members = {tier: tier.findall("ANNOTATION/*") for tier in root.iter("TIER")}
    places = _places(list(members.values()), slots)

    def read(element: Element) -> Annotation:
        start, end, _ = places[element]
        made = annotation(start, end, element.findtext("ANNOTATION_VALUE", ""), lines[element])
        return made._replace(
            key=element.get("ANNOTATION_ID", ""), fault=UNALIGNED if None in (start, end) else made.fault
        )

    tiers = []
    for tier, elements in members.items():
        if all(None not in places[x] for x in elements):
            elements.sort(key=places.__getitem__)
        details = (tier.get(x, "").strip() for x in ("PARTICIPANT", "ANNOTATOR", "LINGUISTIC_TYPE_REF", "PARENT_REF"))
        tiers.append(Tier(tier.get("TIER_ID", "?"), list(map(read, elements)), *details))
    return Document(tiers, [_media(path, link) for link in root.iterfind("HEADER/MEDIA_DESCRIPTOR")])


def _parse(path: Path) -> tuple[Element, dict[Element, int]]:
    """Return the root, and each element's line, which ElementTree's own parser does not keep."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    lines: dict[Element, int] = {}
    parser.StartElementHandler = lambda *tag: lines.setdefault(builder.start(*tag), parser.CurrentLineNumber)
    parser.EndElementHandler, parser.CharacterDataHandler = builder.end, builder.data
    try:
        parser.Parse(path.read_bytes().lstrip(), True)
    except (expat.ExpatError, ValueError, LookupError):
        raise UserError(
            f"{path}, line {parser.ErrorLineNumber}: this is not whole XML in the encoding that it states. Correct "
            "that line, or restore one of ELAN's backups, such as .eaf.001."
        ) from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    return builder.close(), lines


def _seconds(milliseconds: str | None) -> float | None:
    with suppress(ValueError):
        return float(milliseconds or "") / 1000
    return None


def _media(path: Path, link: Element) -> Media:
    urls = (link.get(name, "").replace("\\", "/") for name in ("RELATIVE_MEDIA_URL", "MEDIA_URL"))
    paths = [re.sub("^file:(/+(?=[./]))?", "", url) for url in urls if url]
    if (origin := _seconds(link.get("TIME_ORIGIN") or "0")) is None:
        raise UserError(f"{path}: a recording's TIME_ORIGIN is no number. Set its offset again in ELAN.")
    both_ways = dict.fromkeys(x for name in paths for x in (name, unquote(name)))  # ELAN does not always escape
    return Media(tuple(both_ways), origin, link.get("MIME_TYPE", "").startswith("audio"))


def _places(tiers: list[list[Element]], slots: dict[str, float | None]) -> dict[Element, _Place]:
    own: dict[Element, _Place] = {}
    for elements in tiers:
        for chain in _chains(elements, slots):
            start, end = slots.get(chain[0].get("TIME_SLOT_REF1", "")), slots.get(chain[-1].get("TIME_SLOT_REF2", ""))
            own |= {element: (start, end, (rank,)) for rank, element in enumerate(chain)}
    by_id = {element.get("ANNOTATION_ID"): element for element in own}

    def place(element: Element, depth: int = 0) -> _Place:
        parent = by_id.get(element.get("ANNOTATION_REF", ""))
        if parent is None or depth > _DEEPEST:
            return own[element]
        start, end, ranks = place(parent, depth + 1)
        return start, end, ranks + own[element][2]

    return {x: place(x) if x in own else (None, None, ()) for elements in tiers for x in elements}


def _chains(elements: list[Element], slots: dict[str, float | None]) -> list[list[Element]]:
    """Group a tier's annotations into runs: each follows another by reference, or at a boundary that has no time."""

    def link(element: Element, slot: str, reference: str) -> str | None:
        if (name := element.get(slot)) is None:
            return element.get(reference)
        return f"slot {name}" if slots.get(name) is None else None

    ends = {x: link(x, "TIME_SLOT_REF2", "ANNOTATION_ID") for x in elements}
    known = set(ends.values()) - {None}
    following = {link(x, "TIME_SLOT_REF1", "PREVIOUS_ANNOTATION"): x for x in elements}
    following = {start: element for start, element in following.items() if start in known}
    followers = set(following.values())
    chains = [[element] for element in elements if element not in followers]
    for chain in chains:
        while (after := following.pop(ends[chain[-1]], None)) is not None:
            chain.append(after)
    return chains
