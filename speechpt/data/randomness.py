"""Independent random streams, each a pure function of a seed and a position, so that nothing needs replaying."""

import hashlib
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The id of each stream. Changing one changes the results of every run that resumes."""

    SHUFFLE = 1
    TRAIN_ROW = 2
    VALID_ROW = 3
    NOISE = 4  # layerdrop, and the rows' seeds
    SLOT_COUNT = 5
    AUGMENT = 6  # speed perturbation and mixed-in noise


def generator(stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng([stream, *position])


def place_in_shuffle(index: int, size: int, *position: int) -> int:
    """Return entry `index` of a random permutation of `size` items. A Feistel network avoids storing it."""
    half = ((size - 1).bit_length() + 1) // 2
    key = repr([Stream.SHUFFLE.value, *position]).encode()
    while True:  # the network permutes a power of four, so go on until the result is in range
        left, right = divmod(index, 1 << half)
        for turn in range(4):
            mixed = hashlib.blake2b(b"%b %d %d" % (key, turn, right), digest_size=8).digest()
            left, right = right, left ^ int.from_bytes(mixed, "big") % (1 << half)
        index = left << half | right
        if index < size:
            return index
