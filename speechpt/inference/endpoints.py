"""Cut live audio into utterances, each as soon as a pause has ended it. Memory does not grow with the stream."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

STEP = 1280  # samples that get one level: 80 ms, which is a whole number of any model's frames
# In steps:
PAUSE = 6
_LONG, _SHORT_PAUSE = 100, 3  # after 8 s, a shorter pause ends an utterance
LEAD = 5  # kept before an utterance
LONGEST = 188  # 15 s. An utterance is then cut at its quietest moment in the last `_SOUGHT`.
_SOUGHT = 8
_REMEMBERED = 375  # from which the background's level is taken
# In decibels:
_NO_SOUND = -85.0
_ABOVE_BACKGROUND = 5.0
_BELOW_SPEECH = 28.0  # of the utterance's loudest step


class Utterance(NamedTuple):
    start: int  # its first sample in the stream
    wave: np.ndarray


def utterances(blocks: Iterable[np.ndarray]) -> Iterator[Utterance]:
    """Yield all but the steady background. The result does not depend on the sizes of the blocks.

    A Ctrl-C or an error ends the last utterance, and is raised after it.
    """
    start = 0
    steps: list[np.ndarray] = []
    levels: list[float] = []  # of those steps
    recent: deque[float] = deque(maxlen=_REMEMBERED)
    threshold, failure = _NO_SOUND, None

    def take(count: int) -> Utterance:
        nonlocal start
        taken = Utterance(start, np.concatenate(steps[:count]))
        start += len(taken.wave)
        del steps[:count], levels[:count]
        return taken

    whole_steps = _in_steps(blocks)
    while True:
        try:
            step = next(whole_steps, None)
        except (KeyboardInterrupt, Exception) as error:
            step, failure = None, error
        if step is None:
            break
        steps.append(step)
        levels.append(max(_NO_SOUND, 10 * float(np.log10(step.var() + 1e-20))))
        recent.append(levels[-1])
        threshold = float(np.percentile(recent, 5)) + _ABOVE_BACKGROUND
        pause = PAUSE if len(steps) < _LONG else _SHORT_PAUSE
        if max(levels) < threshold:
            if len(steps) > (LEAD if len(recent) > 4 * PAUSE else 4 * PAUSE):  # a stream may begin within a word
                take(len(steps) - LEAD)
        elif len(steps) > PAUSE and max(levels[-pause:]) < max(threshold, max(levels) - _BELOW_SPEECH):
            yield take(len(steps) - pause // 3)
        elif len(steps) >= LONGEST:
            pairs = np.convolve(levels[-_SOUGHT:], [1, 1], "valid")
            yield take(len(steps) - _SOUGHT + 1 + int(pairs.argmin()))
    if steps and (max(levels) >= threshold or (not start and max(levels) > _NO_SOUND)):
        yield take(len(steps))
    if failure:
        raise failure


def _in_steps(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    rest = np.zeros(0, np.float32)
    for block in blocks:
        rest = np.concatenate([rest, block])
        whole = len(rest) // STEP * STEP
        yield from rest[:whole].reshape(-1, STEP)
        rest = rest[whole:]
    if len(rest):
        yield rest
