"""A log line, for programs and for people."""

import json
import math

from speechpt.train.metrics import Values

_SHOWN = {
    "epoch": ".2f",
    "loss": ".3f",
    "wer": ".2f",
    "cer": ".2f",
    "blank_share": ".3f",
    "loss_0": ".3f",
    "accuracy": ".3f",
    "prob_perplexity": ".1f",
    "code_perplexity": ".1f",
    "lr": ".2e",
    "gnorm": ".2f",
    "audio_per_s": ",.0f",
    "mfu": ".1%",
}


def json_line(split: str, values: Values) -> str:
    """JSON has no NaN, so a mean over no samples is null."""
    return json.dumps(
        {"split": split}
        | {name: None if isinstance(x, float) and not math.isfinite(x) else x for name, x in values.items()}
    )


def plain_line(split: str, values: Values) -> str:
    shown = (f"{name} {values[name]:{form}}" for name, form in _SHOWN.items() if name in values)
    return " | ".join(
        [f"{split} {values.get('num_updates', '')}".strip(), *shown, *(["partial"] if values.get("partial") else [])]
    )
