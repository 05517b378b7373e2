"""Write ELAN's `.eaf` files, in format 3.0."""

import itertools
import os
import re
from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from speechpt.text.drafts import CONFIDENCE, WORD_CONFIDENCE, WORDS, mark_of, marks_tier
from speechpt.text.timed import TimedText

ASSOCIATION = "Symbolic_Association"  # one annotation for each of its parent's
_INCLUDED = "Included_In"  # with times of its own, within its parent's
_DESCRIPTIONS = {ASSOCIATION: "1-1 association with a parent annotation", _INCLUDED: "Within a parent annotation"}
_TYPES = {"": "speechpt utterance", _INCLUDED: "speechpt word", ASSOCIATION: "speechpt note"}  # by constraint
_ORDER = ("LICENSE", "HEADER", "TIME_ORDER", "TIER", "LINGUISTIC_TYPE", "LOCALE", "LANGUAGE", "CONSTRAINT")
_SCHEMA = {
    "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd"
}
_MIME_TYPES = {".wav": "audio/x-wav", ".mp4": "video/mp4", ".mpg": "video/mpeg", ".mov": "video/quicktime"}
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Eaf:
    """An ELAN document that tiers and annotations are added to. Whatever it already holds stays."""

    def __init__(self, root: Element) -> None:
        self.root = root
        self.tiers = {tier.get("TIER_ID", ""): tier for tier in root.iterfind("TIER")}
        self._annotations = {x.get("ANNOTATION_ID", ""): x for x in root.iterfind("TIER/ANNOTATION/*")}
        self._counter = root.find("HEADER/PROPERTY[@NAME='lastUsedAnnotationId']")
        used = [*self._annotations, "" if self._counter is None else self._counter.text or ""]
        self._last_id = max((int(x[1]) for key in used if (x := re.fullmatch(r"a?([0-9]{1,9})", key))), default=0)
        self._slots = itertools.count(1)

    def constraint_of(self, tier: str) -> str:
        kind = self.tiers[tier].get("LINGUISTIC_TYPE_REF")
        types = (x for x in self.root.iterfind("LINGUISTIC_TYPE") if x.get("LINGUISTIC_TYPE_ID") == kind)
        return next((x.get("CONSTRAINTS", "") for x in types), "")

    def add_tier(self, name: str, parent: str = "", constraint: str = "") -> None:
        """Add a tier, unless there is one of this name."""
        if name in self.tiers:
            return
        kind = _TYPES[constraint]
        self.tiers[name] = self._insert("TIER", LINGUISTIC_TYPE_REF=kind, TIER_ID=name, PARENT_REF=parent)
        if self.root.find(f"LINGUISTIC_TYPE[@LINGUISTIC_TYPE_ID='{kind}']") is None:
            is_timed = str(constraint != ASSOCIATION).lower()
            self._insert("LINGUISTIC_TYPE", CONSTRAINTS=constraint, LINGUISTIC_TYPE_ID=kind, TIME_ALIGNABLE=is_timed)
        if constraint and self.root.find(f"CONSTRAINT[@STEREOTYPE='{constraint}']") is None:
            self._insert("CONSTRAINT", DESCRIPTION=_DESCRIPTIONS[constraint], STEREOTYPE=constraint)

    def add_timed(self, tier: str, start: int, end: int, text: str) -> str:
        """Add an annotation to a new document, and return its id. Times are in milliseconds."""
        order, slots = self.root.find("TIME_ORDER"), {}
        assert order is not None
        for name, time in (("TIME_SLOT_REF1", start), ("TIME_SLOT_REF2", end)):
            slots[name] = f"ts{next(self._slots)}"
            SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slots[name], TIME_VALUE=str(time))
        return self._add(tier, "ALIGNABLE_ANNOTATION", slots, text)

    def add_associated(self, tier: str, parent: str, text: str) -> str:
        """Add an annotation under the one whose id is `parent`, and return its id."""
        return self._add(tier, "REF_ANNOTATION", {"ANNOTATION_REF": parent}, text)

    def children(self, tier: str) -> dict[str, str]:
        """Return the ids of a dependent tier's annotations, by their parents' ids."""
        found = self.tiers[tier].iterfind("ANNOTATION/REF_ANNOTATION")
        return {x.get("ANNOTATION_REF", ""): x.get("ANNOTATION_ID", "") for x in found}

    def set_text(self, key: str, text: str) -> None:
        annotation = self._annotations[key]
        value = annotation.find("ANNOTATION_VALUE")
        (SubElement(annotation, "ANNOTATION_VALUE") if value is None else value).text = _xml_text(text)

    def mark_drafts(self, tier: str, texts: dict[str, str]) -> None:
        """Mark the annotations of a tier that have these ids and texts."""
        self.add_tier(name := marks_tier(tier), tier, ASSOCIATION)
        marks = self.children(name)
        for key, text in texts.items():
            self.set_text(marks.get(key) or self.add_associated(name, key, ""), mark_of(_xml_text(text)))

    def move_links(self, old_folder: Path, new_folder: Path) -> None:
        """Keep the relative links to other files right, for a copy in another folder."""
        for link, name in itertools.product(
            self.root.iterfind("HEADER/*"), ("RELATIVE_MEDIA_URL", "RELATIVE_LINK_URL")
        ):
            if url := link.get(name):
                link.set(name, _relative(old_folder / re.sub(r"^file:/*", "", url.replace("\\", "/")), new_folder))

    def text(self) -> str:
        if self._counter is not None:
            self._counter.text = str(self._last_id)
        ElementTree.indent(self.root, "    ")
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(self.root, "unicode")}\n'

    def _add(self, tier: str, tag: str, attributes: dict[str, str], text: str) -> str:
        self._last_id += 1
        key = f"a{self._last_id}"
        self._annotations[key] = SubElement(
            SubElement(self.tiers[tier], "ANNOTATION"), tag, attributes, ANNOTATION_ID=key
        )
        self.set_text(key, text)
        return key

    def _insert(self, tag: str, **attributes: str) -> Element:
        """Add an element to the root, where the schema wants it."""
        earlier = _ORDER[: _ORDER.index(tag) + 1]
        element = Element(tag, {name: _xml_text(value) for name, value in attributes.items() if value})
        self.root.insert(max((n + 1 for n, x in enumerate(self.root) if x.tag in earlier), default=0), element)
        return element


def elan(text: TimedText, tier: str, media: str | None, origin: float = 0, folder: Path | None = None) -> str:
    """Return a document that will lie in `folder`. Its time 0 is the second `origin` of the file or URL `media`."""
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    root = Element("ANNOTATION_DOCUMENT", _SCHEMA, AUTHOR="", DATE=now, FORMAT="3.0", VERSION="3.0")
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if media:
        SubElement(header, "MEDIA_DESCRIPTOR", dict(_link(media, origin, folder)))
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId")
    order = SubElement(root, "TIME_ORDER")
    document = Eaf(root)
    document.add_tier(tier)
    document.add_tier(WORDS, tier, _INCLUDED)
    document.add_tier(CONFIDENCE, tier, ASSOCIATION)
    document.add_tier(WORD_CONFIDENCE, WORDS, ASSOCIATION)
    drafts = {}
    for line in text.lines:
        key = document.add_timed(tier, *text.milliseconds(line), line.text)
        if line.text:
            document.add_associated(CONFIDENCE, key, f"{line.score:.2f}")
        if line.is_draft:
            drafts[key] = line.text
        for word in line.words:
            key = document.add_timed(WORDS, *text.milliseconds(word), word.text)
            document.add_associated(WORD_CONFIDENCE, key, f"{word.confidence:.2f}")
    document.mark_drafts(tier, drafts)
    order[:] = sorted(order, key=lambda slot: int(slot.get("TIME_VALUE", 0)))
    return document.text()


def _link(media: str, origin: float, folder: Path | None) -> Iterable[tuple[str, str]]:
    path = Path(os.path.abspath(media))
    # ELAN writes a path after `file://` as it is, without a URL's escapes.
    yield "MEDIA_URL", _xml_text(media if "://" in media else f"file:///{path.as_posix().lstrip('/')}")
    yield "MIME_TYPE", _MIME_TYPES.get(path.suffix.lower(), "audio/*")
    if "://" not in media:
        yield "RELATIVE_MEDIA_URL", _relative(path, folder or path.parent)
    if origin:
        yield "TIME_ORIGIN", str(round(1000 * origin))


def _relative(file: Path, folder: Path) -> str:
    try:
        path = Path(
            os.path.relpath(Path(os.path.realpath(file.parent), file.name), os.path.realpath(folder))
        ).as_posix()
    except ValueError:  # another drive
        path = file.name
    return _xml_text(path if path.startswith("../") else f"./{path}")


def _xml_text(text: str) -> str:
    return _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text)
