"""The convolution stack, and the one mapping between samples and frames that the loader and the model share."""

import ast
from functools import lru_cache
from typing import NamedTuple

SAMPLE_RATE = 16_000
MAX_LAYERS = 64


class ConvLayer(NamedTuple):
    channels: int
    kernel: int
    stride: int


# w2v-BERT's front end has these windows: 80 mel bands every 10 ms, which are then joined in pairs.
LOG_MEL = (ConvLayer(80, 400, 160), ConvLayer(160, 2, 2))


class Geometry(NamedTuple):
    """Frame t covers the samples from `t * hop` up to `t * hop + window`."""

    hop: int
    window: int

    @classmethod
    def of(cls, layers: tuple[ConvLayer, ...]) -> "Geometry":
        hop = window = 1
        for layer in layers:
            window += (layer.kernel - 1) * hop
            hop *= layer.stride
        return cls(hop, window)

    @property
    def frame_seconds(self) -> float:
        return self.hop / SAMPLE_RATE

    def frames(self, samples: int) -> int:
        return max(0, (samples - self.window) // self.hop + 1)

    def samples(self, frames: int) -> int:
        """Return the fewest samples that give this many frames."""
        return (frames - 1) * self.hop + self.window


@lru_cache
def parse_conv_layers(spec: str) -> tuple[ConvLayer, ...]:
    """Parse fairseq's notation, `[(512, 10, 5)] + [(512, 3, 2)] * 4`, without evaluating it. Raises ValueError."""
    try:
        layers = _layers(ast.parse(spec.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError("it cannot be parsed") from None
    if not 1 <= len(layers) <= MAX_LAYERS:
        raise ValueError(f"it must have 1 to {MAX_LAYERS} layers")
    return tuple(layers)


def _layers(node: ast.expr) -> list[ConvLayer]:
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_layer(item) for item in items]
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _layers(left) + _layers(right)
        case (
            ast.BinOp(left=repeated, op=ast.Mult(), right=ast.Constant(value=int(times)))
            | ast.BinOp(left=ast.Constant(value=int(times)), op=ast.Mult(), right=repeated)
        ):
            return (_layers(repeated) * min(times, MAX_LAYERS + 1))[: MAX_LAYERS + 1]
    raise ValueError("it may only add and repeat lists")


def _layer(node: ast.expr) -> ConvLayer:
    items = node.elts if isinstance(node, ast.Tuple | ast.List) else []
    numbers = [item.value for item in items if isinstance(item, ast.Constant) and type(item.value) is int]
    if len(items) != 3 or len(numbers) != 3 or min(numbers) < 1:
        raise ValueError("each layer must be three positive whole numbers")
    return ConvLayer(*numbers)
