"""Gather all that the page shows, other than sound, as JSON's types."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from speechpt.checkpoint.format import Checkpoint
from speechpt.data.split_names import is_held_out
from speechpt.errors import without_secrets
from speechpt.inference.clip_scores import ScoredClip
from speechpt.inference.suspects import EARLY, NOISE, Fits
from speechpt.review.alphabet import count_letters, describe_alphabet, special_letters
from speechpt.review.corpus import Corpus, Listed
from speechpt.review.run_history import describe_run, validation_of
from speechpt.text.comparison import compare, verdict
from speechpt.text.error_rates import count_errors
from speechpt.text.error_report import ErrorReport
from speechpt.text.letters import UNSPACED
from speechpt.util.console import count
from speechpt.util.ledger import digest_of

AGAIN = {NOISE: "with noise added", EARLY: "as it was early in training"}
BARS = 30  # of the histogram of lengths


def describe(corpus: Corpus, results: Sequence[Fits], rows: Sequence[int], file: str) -> dict[str, Any]:
    """`results` has one model's or two, and `rows` the clips, the most suspect first. `file` is the page's name."""
    listed, in_order = [corpus.clips[row] for row in sorted(rows)], sorted(rows)
    model, names = results[0].model, _model_names(results)
    speakers = [clip.speaker for clip in listed]
    reports = [result.report(in_order) for result in results]
    seconds = np.array([clip.seconds for clip in listed])
    totals = reports[0].values() | reports[0].without_tones(corpus.orthography, model.require_vocabulary().orthography)
    comparison = []
    if len(results) > 1:
        comparison = verdict(totals | {"against": compare(reports[0], reports[1], speakers)}, *names)
        if any(result.trained_on != 0 for result in results):
            comparison = ["A model may have been trained on these clips, so they cannot show which is better."]
        if any(clip.history.get("by_model") for clip in listed):
            comparison = ["A model wrote transcripts here, so they cannot show which model is better."]
    letters = count_letters(clip.label for clip in listed)
    run = describe_run(model) if isinstance(model, Checkpoint) else None
    clips = [_clip(row, corpus.clips[row], results) for row in sorted(rows, key=lambda row: corpus.clips[row].checked)]
    return {
        "title": f"{corpus.name} · {corpus.split}",
        "key": digest_of([clip["key"] for clip in clips])[:16],
        "file": f"{file.rpartition('.')[0] or file}.corrections.jsonl",
        "split": corpus.split,
        "flatters": bool(results[0].trained_on),
        "heldOut": is_held_out(corpus.split),
        "model": names[0],
        "against": names[1] if len(names) > 1 else "",
        "language": corpus.orthography.language.replace("_", "-") if corpus.orthography else "",
        "unspaced": UNSPACED,
        "ignoresCase": any(result.model.require_vocabulary().case != "keep" for result in results),
        "totals": _finite(totals) | {"clips": len(listed), "seconds": float(seconds.sum())},
        "notes": _notes(corpus, results[0], in_order, names[0], totals["cer"]),
        "comparison": comparison,
        "speakers": _speakers(listed, reports),
        "lengths": _lengths(seconds),
        "alphabet": describe_alphabet(letters),
        "palette": special_letters(letters, corpus.orthography),
        "run": run and run | {"name": names[0]},
        "highScore": max((clip["score"] for clip in clips if "remark" not in clip), default=0) or 1,
        "clips": clips,
    }


def _model_names(results: Sequence[Fits]) -> list[str]:
    """Return names that tell the models apart, and that give away no path."""
    paths = [re.split(r"[/\\]", without_secrets(result.model.source).rstrip("/\\")) for result in results]
    names = [path[-2] if path[-1].startswith("checkpoint_") and len(path) > 1 else path[-1] for path in paths]
    if len(set(names)) < len(names):
        names = [f"{name} ({path[-1]})" if name != path[-1] else name for name, path in zip(names, paths, strict=True)]
    return names if len(set(names)) == len(names) else [f"{names[0]} (first)", f"{names[1]} (second)"]


def _finite(values: dict[str, Any]) -> dict[str, Any]:
    return {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in values.items()}


def _clip(row: int, clip: Listed, results: Sequence[Fits]) -> dict[str, Any]:
    loss = results[0].score(row)
    record: dict[str, Any] = {"row": row, "id": str(clip.id), "key": digest_of(clip.id, clip.name, clip.label)[:16]}
    record |= {"name": clip.name, "seconds": round(clip.seconds, 2), "label": clip.label}
    if math.isfinite(loss):
        record["score"] = round(loss, 2)
    elif math.isinf(loss):
        record |= {"score": 1e6, "remark": "too many letters for its length"}
    else:
        record["remark"] = "too long to rank"
    optional = {"speaker": clip.speaker, "checked": clip.checked, "history": clip.history}
    optional |= {"how": AGAIN.get(results[0].to_show(row)[0], "")}
    record |= {key: value for key, value in optional.items() if value}
    if clip.start is not None:
        record["start"] = round(clip.start, 2)
    for result, (text, gaps) in zip(results, (("heard", "gaps"), ("other", "otherGaps")), strict=False):
        scored = result.to_show(row)[1]
        record[text] = _in_case_of(clip.label, " ".join(scored.greedy.split()), result)
        record[gaps] = _gaps(record[text], scored, result.frame_seconds)
    if len(results) > 1:
        ours, theirs = (result.clips[row].greedy.casefold() for result in results)
        record["apart"] = count_errors(ours, theirs)["wrong_characters"]
    return record


def _in_case_of(label: str, text: str, result: Fits) -> str:
    """Write a model's capitals in small letters, if the label has none."""
    is_shouted = (
        result.model.require_vocabulary().case == "upper" and label.islower() and len(text.lower()) == len(text)
    )
    return text.lower() if is_shouted else text


def _gaps(text: str, clip: ScoredClip, frame_seconds: float) -> list[int]:
    """Return the hundredths of a second from each character of the text to the next, which take little room."""
    letters = np.cumsum([character != " " for character in text], dtype=int)
    return np.diff(np.round(100 * frame_seconds * clip.starts[letters - 1]), prepend=0).astype(int).tolist()


def _speakers(listed: list[Listed], reports: list[ErrorReport]) -> list[dict[str, Any]]:
    scores, *others = (report.by_speaker([clip.speaker for clip in listed]) for report in reports)
    seconds: Counter[str] = Counter()
    for clip in listed:
        seconds.update({clip.speaker: clip.seconds})
    return [
        {"name": name, "seconds": round(seconds[name], 1)}
        | {rate: own[rate] and round(own[rate], 1) for rate in ("wer", "cer")}
        | ({"other_cer": others[0][name]["cer"]} if others else {})
        for name, own in scores.items()
    ]


def _lengths(seconds: np.ndarray) -> dict[str, Any]:
    counts, edges = np.histogram(seconds, BARS, (0, seconds.max()))
    spread = {"shortest": seconds.min(), "median": np.median(seconds), "longest": seconds.max()}
    return {"counts": counts.tolist(), "edges": edges.round(3).tolist()} | {key: float(x) for key, x in spread.items()}


def _about_memory(result: Fits, cer: float) -> str:
    fact = "The model may have been trained on these clips, and the error rates would then flatter it."
    if result.trained_on and isinstance(model := result.model, Checkpoint):
        fact = f"The model was trained on {result.trained_on:,} of these clips, so the error rates flatter it."
        if valid := validation_of(model):
            fact += f" It gets {cer:.1f}% of their letters wrong, and {valid['cer']:.1f}% in validation."
    ways = " and ".join(AGAIN[name] for name in result.again) or AGAIN[NOISE]
    return f"{fact} A model can learn a wrong transcript by heart, so the misfit also counts what it hears {ways}."


def _notes(corpus: Corpus, result: Fits, rows: list[int], name: str, cer: float) -> list[str]:
    """Say what a reader must know to trust the page's order and figures."""
    notes = [
        f"The clips are in order of their misfit: how unlikely the model {name} finds each transcript, in bits for "
        "each letter. That finds a wrong or shortened transcript well, and a single wrong word poorly.",
    ]
    if result.trained_on != 0:
        notes.append(_about_memory(result, cer))
    if is_held_out(corpus.split):
        notes.append("These clips test the model. Correct them by ear: copying its text would flatter its score.")
    if drafts := sum(bool(corpus.clips[row].history.get("by_model")) for row in rows):
        notes.append(
            f"A model wrote {count(drafts, 'transcript')}, so the error rates show only agreement with it. One that "
            "you keep or correct becomes yours."
        )
    if checked := sum(corpus.clips[row].checked for row in rows):
        notes.append(f"An earlier review checked {count(checked, 'clip')}. Those come last.")
    if unread := len(corpus.clips) - len(rows):
        notes.append(f"The page leaves out {count(unread, 'clip')} whose audio could not be read whole.")
    return notes
