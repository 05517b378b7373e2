"""A small reviewed corpus, and ways to read its page and to answer it without a browser."""

import itertools
import json
import re
from pathlib import Path

from tests.support import command, listed, write_audio

TEXTS = ["abba cab", "bac a", "cab cab abba", "a bé", "abc cba", "bab ca", "ca ba", "acca b"]
_SECONDS = itertools.count()


def write_source(folder="source", texts=TEXTS):
    for number, text in enumerate(texts):
        file = write_audio(Path(folder, f"clip{number}.wav"), 16000 + 800 * number, seed=number)
        file.with_suffix(".txt").write_text(text, "utf-8")
    return folder


def list_corpus(source="source", *more, dest="labelled"):
    return command("manifest", source, "--dest", dest, "--split", "train", *more)


def labels(folder="labelled", split="train"):
    """Each clip's label, by its file's stem."""
    lines = Path(folder, f"{split}.wrd").read_text("utf-8").splitlines()
    return {Path(clip.file).stem: line for clip, line in zip(listed(split, folder), lines, strict=True)}


def page_data(file="page.html"):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', Path(file).read_text("utf-8"), re.S)[1])


def review(model, data="labelled", *more):
    assert command("review", model, "--data", data, "--dest", "page.html", *more) == 0
    return page_data()


def answer(decisions, folder="labelled", file="answer.jsonl", split="train", clips=None):
    """Write the file that the page would save. `decisions` has `keep`, `drop`, `undo` or a new text, by row."""
    clips = clips or clips_of(folder, split)
    lines = []
    for row, decision in decisions.items():
        clip, is_action = clips[row], decision in ("keep", "drop", "undo")
        record = {"clip": clip.name, "action": decision if is_action else "correct", "was": clip.label}
        record |= {} if is_action else {"now": decision}
        time = "2030-01-01T00:{:02}:{:02}.000Z".format(*divmod(next(_SECONDS), 60))
        lines.append(json.dumps(record | {"time": time, "part": split, "id": str(clip.id)} | clip.history) + "\n")
    Path(file).write_text("".join(lines))
    return file


def clips_of(folder="labelled", split="train"):
    from speechpt.data.manifest import read_manifest
    from speechpt.review.corpus import read_corpus
    from speechpt.util.paths import locate

    return read_corpus(read_manifest(locate(folder) / f"{split}.tsv"), split).clips
