"""What the loader hands to a task.

Shapes, here and in the model, the losses and the tasks:

    U  micro-batches side by side    N  samples in a row      C  feature channels
    B  rows in a micro-batch         T  frames in a row       D  transformer width
    R  all rows, U * B               L  transformer layers    H  attention heads
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Batch(NamedTuple):
    """The loader fills numpy arrays, and yields tensors. Shapes depend on the bucket alone.

    Padding and dummy rows hold zeros.
    """

    waveform: Any  # [U, B, N] float32
    lengths: Any  # [U, B] int32, real samples
    time_mask: Any  # [U, B, T] bool, true where the mask embedding replaces the frame
    channel_mask: Any  # [U, B, D] bool, true where the channel is zeroed
    layer_gates: Any  # [U, L] bool, false where layerdrop skips the layer
    seeds: Any  # [U, B] int32, from which the model makes each row's noise
    clips: Any  # [U, B] int32, the manifest's row counted from 1
    tokens: Any  # [U, B] int32, how many things the task predicts in the row, such as frames or symbols
    targets: Any  # the task's own NamedTuple of [U, B, ...] arrays


def map_arrays(function: Callable[[Any], Any], batch: Any) -> Any:
    """Return a batch, or any nested NamedTuple, with `function` applied to each of its arrays."""
    if not isinstance(batch, tuple):
        return function(batch)
    return type(batch)(*(map_arrays(function, field) for field in batch))


def arrays_of(batch: Any) -> Iterator[Any]:
    """Yield the arrays of a batch, in the order in which `map_arrays` visits them."""
    if not isinstance(batch, tuple):
        yield batch
        return
    for field in batch:
        yield from arrays_of(field)
