"""Divide the rows into train, valid and test, so that no audio is on two sides and no clip changes its side."""

from collections import defaultdict
from typing import Any, NamedTuple

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.origins import Origin, Timelines
from speechpt.data.split_names import HELD_OUT, is_held_out
from speechpt.errors import UserError
from speechpt.prepare import drawing
from speechpt.prepare.earlier_splits import BOTH, EarlierSplits
from speechpt.prepare.groups import check_unit, keys_of
from speechpt.prepare.options import UNITS, Options
from speechpt.prepare.survey import Row, Survey
from speechpt.util.console import count, say

DEFAULT_SEED = 42
TEST_FROM = 2 * 3600  # labelled seconds
ANEW = "A new --dest draws the splits anew"
OVERLAPS = "it overlaps or copies held-out audio"

Splits = dict[str, list[Row]]


class Division(NamedTuple):
    splits: Splits
    unlisted: list[Origin]  # left out for their overlap. They keep their side, so that they never change it.
    settings: dict[str, Any]  # to remember


def choose_splits(survey: Survey, options: Options, earlier: EarlierSplits) -> Division:
    """Keep the corpus's own splits, and draw those that it lacks from its train split."""
    splits: Splits = defaultdict(list)
    for row in survey.rows:
        splits[options.split or row.split or "train"].append(row)
    settings = {}
    if not options.split:
        if "valid" in splits:
            say("Keeping the corpus's own splits.")
            _warn_of_shared_groups(splits, options.valid_by)
        if "train" in splits:
            settings = _draw_from_train(splits, survey, options, earlier)

    def leave_out(split: str, reason: str, rows: list[Row]) -> None:
        if unwanted := set(map(id, rows)):
            survey.left_out[reason] += [row.clip.name for row in rows]
            splits[split] = [row for row in splits[split] if id(row) not in unwanted]

    for split in filter(is_held_out, splits):
        reason = "it is held out, and a model's transcript is no reference. Correct it, or write your own"
        leave_out(split, reason, [row for row in splits[split] if row.by_model])
    unlisted = []
    has_own_valid = any(row.split == "valid" for row in survey.rows)
    for split, others in [("valid", ["test"])] * (not has_own_valid) + [("train", list(HELD_OUT))]:
        held_out = Timelines(row.origin for other in others for row in splits.get(other, ()))
        overlapping = [row for row in splits.get(split, ()) if held_out.overlapping(row.origin)]
        if overlapping and len(overlapping) == len(splits[split]) and has_own_valid:
            say("Warning: all of the corpus's train split is in its held-out splits too, so training will refuse it.")
            continue
        leave_out(split, OVERLAPS, overlapping)
        unlisted += [row.origin._replace(side=split) for row in overlapping]
    order = dict.fromkeys(["train", *HELD_OUT, *splits])
    return Division({split: splits[split] for split in order if splits.get(split)}, unlisted, settings)


def _draw_from_train(splits: Splits, survey: Survey, options: Options, earlier: EarlierSplits) -> dict[str, Any]:
    """Move rows from train to the splits that are drawn. Return the settings, which a later call keeps."""
    rows = splits.pop("train")
    sides = earlier.sides_of(rows)
    before = _remembered(earlier.settings) if any(sides) else {}
    asked = {name: getattr(options, name) for name in ("valid_percent", "test_percent", "valid_by", "seed")}
    settings = before | {name: value for name, value in asked.items() if value not in (None, "auto")}
    settings.setdefault("seed", DEFAULT_SEED)
    unit = settings.get("valid_by")

    # A split that the destination has from other audio, as `--split` writes one, is not drawn again by default.
    others = [split for split in HELD_OUT if split not in sides and (earlier.dest / f"{split}.tsv").exists()]
    # Beside a corpus's own valid split, a test split is drawn only on request.
    owned = [x for x in HELD_OUT if x not in splits and ("valid" not in splits or settings.get("test_percent"))]
    if "valid" in others and "valid" in owned and any(sides) and "unit" not in before:
        say(f"Keeping {earlier.dest / 'valid.tsv'}, which holds other audio.")
        owned = []
    if not owned:
        splits["train"] = rows
        return settings

    labelled = sum(row.samples for row in rows if row.text and not row.by_model) / SAMPLE_RATE
    wants_test = labelled >= TEST_FROM and settings.get("valid_percent") != 0 and "test" not in others
    if any(sides) and not _is_one_clip(rows) and (why := _why_to_draw_anew(sides, before, settings)):
        say(f"Warning: drawing the splits anew, since {why}. Earlier scores cannot be compared with new ones.")
        wants_test |= "test" in sides  # or the earlier one would overlap the new splits
        earlier.forget()
        sides = [None] * len(rows)
        settings.pop("unit", None)
    if joining := [row.clip.name for row, side in zip(rows, sides, strict=True) if side == BOTH]:
        survey.left_out[f"it joins audio that the destination has in two splits. {ANEW}"] += joining
        rows = [row for row, side in zip(rows, sides, strict=True) if side != BOTH]
    sides = [side if side is None or side in owned else "train" for side in sides if side != BOTH]
    if not rows:
        return settings

    shares = {split: settings.get(f"{split}_percent") for split in owned}
    if shares.get("test", 0) is None and not wants_test:
        del shares["test"]
    shares = {split: share for split, share in shares.items() if share != 0}
    if _is_one_clip(rows):
        shares = {}
    if unit and shares:
        check_unit(rows, unit)
        if len(set(keys_of(rows, unit))) == 1:
            raise UserError(f"--valid-by {unit}: all the clips have one {unit}. Choose another of: {', '.join(UNITS)}.")
    units = [unit] if unit else _automatic_units(rows, settings.get("unit"))
    result = drawing.draw(rows, sides, shares, units, settings["seed"])
    for row, side in zip(rows, result.sides, strict=True):
        splits[side].append(row)

    if kept := sum(map(bool, sides)):
        say(f"Keeping {count(kept, 'clip')} on the side that the destination already has them on.")
        if result.lacking:
            say(f"Only new clips can join {' and '.join(result.lacking)}, and there are too few. {ANEW}.")
        _warn_of_shared_groups(splits, unit)
    drawing.describe(rows, result)
    return settings | ({"unit": result.unit} if result.drawn else {})


def _is_one_clip(rows: list[Row]) -> bool:
    """Return whether the rows are one clip, or copies of it."""
    return len({(row.origin.audio or row.origin.path, row.origin.start, row.origin.end) for row in rows}) == 1


def _remembered(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the stored settings. Format 2 stored its defaults too, which are not the user's choices."""
    if "chosen" in settings:
        return dict(settings["chosen"])
    defaults = {"valid_percent": 0.01, "valid_by": "clip"}
    chosen = {name: value for name, value in settings.items() if defaults.get(name) != value}
    return chosen | ({"unit": settings["valid_by"]} if "valid_by" in settings else {})


def _why_to_draw_anew(sides: list[str | None], before: dict[str, Any], settings: dict[str, Any]) -> str:
    if before.get("seed") not in (None, settings["seed"]):
        return "--seed has changed"
    if before.get("unit") and settings.get("valid_by") not in (None, before.get("valid_by"), before["unit"]):
        return "--valid-by has changed"
    if (
        set(sides) == {"train"}
        and "unit" not in before
        and 0 not in (before.get("valid_percent"), settings.get("valid_percent"))
    ):
        return "the destination has held none of this audio out"
    return ""


def _automatic_units(rows: list[Row], earlier: str | None) -> list[str]:
    """Return the units to try, the widest first. A narrower one than before would split a held-out group."""
    has_speakers = 2 * sum(bool(row.speaker) for row in rows) > len(rows)
    units = [unit for unit in reversed(UNITS) if unit != ("folder" if has_speakers else "speaker") or unit == earlier]
    return units[: units.index(earlier) + 1] if earlier in units else units


def _warn_of_shared_groups(splits: Splits, unit: str | None) -> None:
    if unit in (None, "auto", "clip"):
        return
    train, valid = splits.get("train", []), splits.get("valid", [])
    check_unit(train + valid, str(unit))
    keys = keys_of(train + valid, str(unit))
    if shared := set(keys[: len(train)]) & set(keys[len(train) :]):
        say(f"Warning: its train and valid splits have {count(len(shared), str(unit))} in common.")


def describe_weaknesses(splits: Splits, options: Options, earlier: EarlierSplits) -> None:
    """Say what the written splits cannot do, and what training will leave out of them."""
    if not options.split and "train" not in splits:
        say("Warning: this wrote no train split, because the corpus has no clip for one.")
    if "valid" not in splits:
        if not options.split and not (earlier.dest / "valid.tsv").exists():
            is_labelled = any(rows[0].text for rows in splits.values())
            more = "a person's transcripts of more clips" if is_labelled else "more clips, or --segment for a long one"
            say(f"This wrote no valid split. Add {more}, or set dataset.disable_validation=true.")
    elif (seconds := sum(row.samples for row in splits["valid"]) / SAMPLE_RATE) < drawing.LEAST_SECONDS["valid"]:
        size = f"{count(len(splits['valid']), 'clip')} and {seconds:.0f} s"
        say(f"Warning: valid has {size}, too little to choose a checkpoint by with confidence.")
    origins = {side: [x for x in earlier.listed if x.side == side] for side in ("train", *HELD_OUT)}
    origins |= {split: [row.origin for row in rows] for split, rows in splits.items()}
    for side in HELD_OUT:
        held_out = Timelines(origins[side] if (side in splits) != ("train" in splits) else ())
        if shared := sum(bool(held_out.overlapping(origin)) for origin in origins["train"]):
            say(f"{earlier.dest / side}.tsv overlaps {count(shared, 'clip')} of train.tsv, which training leaves out.")
