"""The learning rate. `done` counts the updates made so far, so the first update has `done = 0`."""

import math

from speechpt.config.schema import Config


def learning_rate(config: Config, done: int, head: bool = False) -> float:
    """Return the model's rate or its `head`'s, which follows the same schedule to a peak of its own."""
    peak, updates, schedule = config.optimization.lr, config.optimization.max_update, config.lr_scheduler
    if head and config.optimization.head_lr is not None:
        peak = config.optimization.head_lr
    if schedule._name == "tri_stage":
        warmup, hold, decay = (int(updates * share) for share in schedule.phase_ratio)
        if done < warmup:
            return peak * (schedule.init_lr_scale + (1 - schedule.init_lr_scale) * done / warmup)
        return peak * schedule.final_lr_scale ** min(1, max(0, done - warmup - hold) / max(1, decay))

    warmup, total, end = schedule.warmup_updates, schedule.total_num_update or updates, schedule.end_learning_rate
    if warmup and done <= warmup:
        return peak * done / warmup
    if done >= total:
        return end
    left = (total - done) / (total - warmup)
    height = (1 - math.cos(math.pi * left)) / 2 if schedule._name == "cosine" else left**schedule.power
    return end + (peak - end) * height


def warmup_updates(config: Config) -> int:
    schedule = config.lr_scheduler
    if schedule._name == "tri_stage":
        return int(schedule.phase_ratio[0] * config.optimization.max_update)
    return schedule.warmup_updates
