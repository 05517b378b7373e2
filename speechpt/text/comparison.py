"""Compare two recognisers on the same clips, and say in words whether one is better."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from speechpt.text.error_rates import error_rates
from speechpt.text.error_report import RATES, ErrorReport
from speechpt.text.letters import composed
from speechpt.text.paired_test import FEWEST, LEVEL, paired_test
from speechpt.util.console import count


def compare(ours: ErrorReport, theirs: ErrorReport, speakers: Sequence[str]) -> dict[str, Any]:
    """Return the other model's error rates, and the paired test of ours less its."""
    values: dict[str, Any] = dict(error_rates(theirs.total)) if theirs.total["words"] else dict.fromkeys(RATES)
    for rate in RATES:
        interval, p_value = paired_test(ours.errors(rate), theirs.errors(rate))
        values |= {f"{rate}_difference_interval": interval, f"{rate}_p_value": p_value}
    pairs = zip(ours.references, theirs.references, strict=True)
    values["other_references"] = sum(composed(x).casefold() != composed(y).casefold() for x, y in pairs)

    # One speaker's clips are not independent, so only whole speakers show what new ones would gain.
    numbers = {name: number for number, name in enumerate(dict.fromkeys(filter(None, speakers)))}
    if len(numbers) >= FEWEST:
        sums = np.zeros((2, len(numbers) + 1, 2))  # [model, speaker, counts]. The last has the clips with no name.
        for own, report in zip(sums, (ours, theirs), strict=True):
            np.add.at(own, [numbers.get(name, -1) for name in speakers], report.errors("wer"))
        values["wer_p_value_by_speaker"] = paired_test(sums[0, :-1], sums[1, :-1]).p_value
    return values


def verdict(values: dict[str, Any], name: str, other: str) -> list[str]:
    """Say `values["against"]` in words."""
    against = values["against"]
    if against["wer"] is None:
        return ["The references have no words, so the models cannot be compared."]
    lines = []
    for rate in RATES:
        ours, theirs, p_value = values[rate], against[rate], against[f"{rate}_p_value"]
        evidence = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
        if interval := against[f"{rate}_difference_interval"]:
            evidence = f"95% interval {interval[0]:+.2f} to {interval[1]:+.2f}, {evidence}"
        finding = "That is within chance: these clips do not show that either is better."
        if p_value <= LEVEL:
            finding = f"That is more than chance: {name if ours < theirs else other} is better."
        lines.append(
            f"{rate.upper()}: {ours:.2f} for {name}, and {theirs:.2f} for {other}, a difference of "
            f"{ours - theirs:+.2f} ({evidence}). {finding}"
        )
    if not against["wer_difference_interval"]:
        lines.append("There are too few clips to measure a difference. Score a larger split.")
    if against["wer_p_value"] <= LEVEL and (p_value := against.get("wer_p_value_by_speaker")):
        finding = "holds too" if p_value <= LEVEL else "is within chance, so it may not hold for new speakers"
        lines.append(f"Tested by speakers and not by clips, the difference in WER {finding} (p = {p_value:.3f}).")
    if against["other_references"]:
        lines.append(
            f"The models follow different orthographies, which spell {count(against['other_references'], 'reference')} "
            "differently. Part of the difference may be that alone."
        )
    return lines
