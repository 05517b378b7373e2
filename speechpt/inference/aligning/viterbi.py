"""The exact best CTC path through a text whose passages may be skipped, and between which anything may be said.

Each token has two states: the blank before it, and the token itself. The blank before a passage is a *gap*, from which
the path may jump to the next gap in no time. Scores are kept only at the start of each block of frames, and a block is
computed again on the way back, so memory does not grow with frames times tokens.
"""

from enum import IntEnum
from typing import NamedTuple

import numba
import numpy as np

BLOCK = 256  # frames
_IMPOSSIBLE = np.float32(-1e30)
_PAUSE_IN_WORD, _PAUSE_BETWEEN_WORDS = -1.5, -0.4  # for each frame, so that a line takes no letters from beyond a pause
_NO_PAUSE = -12.0  # where other speech meets a line
_STRAY_LETTER = 1.5  # times its cost within a line, so that a line takes the letters that it touches

_compiled = numba.njit(cache=True, nogil=True)


class Column(IntEnum):
    """The first columns of a frame's scores. The text's symbols follow."""

    BLANK = 0
    WORD_END = 1
    IN_WORD = 2  # this and the next two are the kinds of blank state
    BETWEEN_WORDS = 3
    GAP = 4
    OTHER_SPEECH = 5
    PAUSE = 6
    WILDCARD = 7  # a number, or a sign that the model lacks


class Quiet(IntEnum):
    """How far a frame is from the nearest letter that the model hears."""

    SPEECH = 0
    PAUSE = 1
    SILENCE = 2


class Emissions(NamedTuple):
    """All that decides a state's score in a frame. The likeliest symbol scores 0."""

    columns: np.ndarray  # [T, K] int32: of the likeliest symbols, or -1 for one that the text lacks
    scores: np.ndarray  # [T, K] float32: their log-probabilities, less the best one's
    heard: np.ndarray  # [T] int32: the likeliest symbol, as a row of `floors`
    quiet: np.ndarray  # [T] int8
    floors: np.ndarray  # [heard, columns] float32: the least score of each column

    def between(self, start: int, end: int) -> "Emissions":
        part = slice(start, end)
        return Emissions(self.columns[part], self.scores[part], self.heard[part], self.quiet[part], self.floors)


class Graph(NamedTuple):
    tokens: np.ndarray  # [N] int32: each one's column
    blanks: np.ndarray  # [N + 1] int32: the column of the blank before each token, and after the last
    gaps: np.ndarray  # [passages + 1] int64: each passage's first token, and N
    skips: np.ndarray  # [passages] float32: the score of jumping over each


class Path(NamedTuple):
    states: np.ndarray  # [T] 2n in the blank before token n, and 2n + 1 in that token
    scores: np.ndarray  # [T]


def best_path(emissions: Emissions, graph: Graph, corridor: np.ndarray | None = None) -> Path:
    """Search exactly, between the two gaps that `corridor` has for each block: [blocks, 2], never decreasing."""
    frames = len(emissions.heard)
    if corridor is None:
        corridor = np.tile([0, len(graph.skips)], (-(-frames // BLOCK), 1))
    bounds = graph.gaps[corridor]
    space = np.empty((BLOCK + 1) * 2 * (int(np.ptp(bounds, axis=1).max(initial=0)) + 2), np.float32)

    def computed(block: int, start: np.ndarray, last_gap: int, rows: int) -> np.ndarray:
        width = graph.gaps[last_gap] - bounds[block, 0] + 2
        table = space[: rows * 2 * width].reshape(rows, 2, width)
        table[0] = start[:, :width]
        _advance(emissions, graph, block * BLOCK, min(frames, (block + 1) * BLOCK), corridor[block, 0], last_gap, table)
        return table

    # [2, tokens + 2]: from the corridor's first gap on, each blank, and the token before it
    scores = np.array([[0], [_IMPOSSIBLE]], np.float32)
    starts, first_token = [], 0
    for block, (low, high) in enumerate(bounds):
        start = np.full((2, high - low + 2), _IMPOSSIBLE)
        shared = scores[:, low - first_token :][:, : high - low + 1]
        start[:, : shared.shape[1]] = shared - scores.max()  # which keeps float32 precise
        _jump(start[0], graph, corridor[block, 0], corridor[block, 1])
        starts.append(start)
        steps = min(BLOCK, frames - block * BLOCK)
        scores, first_token = computed(block, start, corridor[block, 1], 2)[steps % 2, :, :-1].copy(), low

    path = Path(np.zeros(frames, np.int64), np.zeros(frames, np.float32))
    state = 2 * len(graph.tokens)
    if frames and scores[1, -1] > scores[0, -1]:  # the last token lasts to the end
        state -= 1
    for block in reversed(range(len(corridor))):
        last_gap = int(np.searchsorted(graph.gaps, (state + 1) // 2))
        start = starts.pop()
        table = computed(block, start, last_gap, BLOCK + 1)
        state = _trace_back(emissions, graph, block * BLOCK, corridor[block, 0], table, state, *path)
    return path


@_compiled
def _frame_scores(emissions: Emissions, frame: int, row: np.ndarray) -> None:
    floors = emissions.floors[emissions.heard[frame]]
    for column in range(len(row)):
        row[column] = floors[column]
    for rank in range(emissions.columns.shape[1]):
        likely = emissions.columns[frame, rank]
        if likely >= 0:
            row[likely] = max(row[likely], emissions.scores[frame, rank])
    silence = max(row[Column.BLANK], row[Column.WORD_END])
    is_pause = emissions.quiet[frame] == Quiet.PAUSE
    row[Column.IN_WORD] = row[Column.BLANK] + is_pause * _PAUSE_IN_WORD
    row[Column.BETWEEN_WORDS] = silence + is_pause * _PAUSE_BETWEEN_WORDS
    row[Column.GAP] = silence * _STRAY_LETTER
    row[Column.OTHER_SPEECH] = max(row[Column.OTHER_SPEECH], silence)
    row[Column.PAUSE] = silence + (emissions.quiet[frame] == Quiet.SPEECH) * _NO_PAUSE
    row[Column.WILDCARD] = max(row[Column.WILDCARD], silence) + is_pause * _PAUSE_IN_WORD


@_compiled
def _advance(
    emissions: Emissions, graph: Graph, first: int, end: int, first_gap: int, last_gap: int, table: np.ndarray
) -> None:
    """Compute the frames from `first` to `end`. `table[0]` has the scores before them; the rows take turns."""
    low, high = graph.gaps[first_gap], graph.gaps[last_gap]
    tokens, blanks = graph.tokens[low:high], graph.blanks[low : high + 1]
    barriers = np.zeros(len(tokens), np.float32)  # a repeated symbol needs a blank between
    for n in range(1, len(tokens)):
        if tokens[n] == tokens[n - 1]:
            barriers[n] = _IMPOSSIBLE
    row = np.empty(emissions.floors.shape[1], np.float32)
    for step in range(end - first):
        _frame_scores(emissions, first + step, row)
        old, new = table[step % len(table)], table[(step + 1) % len(table)]
        old_blank, old_token, blank, token = old[0], old[1], new[0], new[1]
        token[0] = _IMPOSSIBLE
        for n in range(len(tokens)):
            entering = max(old_blank[n], old_token[n] + barriers[n])
            token[n + 1] = max(entering, old_token[n + 1]) + row[np.uint32(tokens[n])]
            blank[n] = max(old_blank[n], old_token[n]) + row[np.uint32(blanks[n])]
        blank[high - low] = max(old_blank[high - low], old_token[high - low]) + row[blanks[-1]]
        _jump(blank, graph, first_gap, last_gap)


@_compiled
def _jump(blank: np.ndarray, graph: Graph, first_gap: int, last_gap: int) -> None:
    low = graph.gaps[first_gap]
    for passage in range(first_gap, last_gap):
        before, after = graph.gaps[passage] - low, graph.gaps[passage + 1] - low
        blank[after] = max(blank[after], blank[before] + graph.skips[passage])


@_compiled
def _trace_back(
    emissions: Emissions,
    graph: Graph,
    first: int,
    first_gap: int,
    table: np.ndarray,
    state: int,
    states: np.ndarray,
    scores: np.ndarray,
) -> int:
    """Fill in a block's path, which ends in `state`. Return the state before the block."""
    low = graph.gaps[first_gap]
    row = np.empty(emissions.floors.shape[1], np.float32)
    for step in range(min(BLOCK, len(states) - first), -1, -1):
        blank, gap = table[step, 0], np.searchsorted(graph.gaps, state // 2)
        if state % 2 == 0 and graph.gaps[gap] == state // 2:  # undo the jumps that led here
            while gap > first_gap and (
                blank[graph.gaps[gap] - low] == blank[graph.gaps[gap - 1] - low] + graph.skips[gap - 1]
            ):
                gap -= 1
            state = 2 * graph.gaps[gap]
        if step == 0:
            break
        frame, token = first + step - 1, state // 2
        _frame_scores(emissions, frame, row)
        states[frame] = state
        scores[frame] = row[graph.tokens[token] if state % 2 else graph.blanks[token]]
        in_blank, in_previous = table[step - 1, 0, token - low], table[step - 1, 1, token - low]
        if state % 2 == 0:
            state -= in_previous > in_blank
        else:
            if token > low and graph.tokens[token] == graph.tokens[token - 1]:
                in_previous = _IMPOSSIBLE
            if max(in_blank, in_previous) > table[step - 1, 1, token - low + 1]:
                state -= 1 if in_blank >= in_previous else 2
    return state
