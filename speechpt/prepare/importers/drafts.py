"""Tell the drafts that speechpt wrote in an ELAN or Praat file from what a person has written, changed or approved."""

from collections import defaultdict

from speechpt.prepare.importers.documents import Document
from speechpt.text.drafts import CONFIDENCE, WORD_CONFIDENCE, WORDS, is_helper_tier, is_mark, is_marks_tier, mark_of

DRAFT = "it is a model's draft. Correct it, or approve it by deleting its mark on the tier of drafts"


def with_drafts_marked(document: Document) -> Document:
    """Mark each annotation that a mark overlaps and names, on whichever tier, and take out speechpt's helper tiers."""
    marks = defaultdict(list)
    of_marks = [x for x in document.tiers if is_marks_tier(x.name) or any(is_mark(y.text) for y in x.annotations)]
    for mark in (mark for tier in of_marks for mark in tier.annotations):
        marks[mark.text.strip()].append(mark)
    document.has_marks = bool(of_marks)
    # A tier of words stays as the model wrote it when a person corrects the utterances.
    is_ours = {WORDS, CONFIDENCE, WORD_CONFIDENCE} <= {tier.name for tier in document.tiers}
    document.tiers = [
        tier
        for tier in document.tiers
        if tier not in of_marks and not (is_helper_tier(tier.name) and (is_ours or tier.kind.startswith("speechpt ")))
    ]
    for tier in document.tiers if marks else ():
        for index, own in enumerate(tier.annotations):
            if any(mark.start < own.end and own.start < mark.end for mark in marks.get(mark_of(own.text), ())):
                tier.annotations[index] = own._replace(is_draft=True)
    return document
