"""Write a network as ONNX, in fp32 and in 8 bits, and the table of symbols that sherpa-onnx needs beside it."""

import logging
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.interop.exported import INPUT, OUTPUT, QUANTIZED, WEIGHTS_SUFFIX
from speechpt.interop.tokenizers import PIECE_SPACE
from speechpt.text.vocabulary import Vocabulary
from speechpt.util.extras import import_extra

TOKENS = "tokens.txt"
OPSET = 17
LARGEST_GRAPH = 2**31 - 2**27  # bytes of weights. Protobuf's limit is 2 GiB, so more go to a file of their own.
_EXACT = re.compile("/(head|distances|fp32_product)")  # the modules whose matrices are not rounded


def require_onnx() -> None:
    for module in ("onnx", "onnxruntime"):
        import_extra(module, "onnx", "--onnx")


def write_graph(network: nn.Module, symbols: int, samples: int, metadata: dict[str, str], file: Path) -> None:
    """Trace a network from [batch, samples] to [batch, frames, symbols]. The file's name chooses the precision."""
    import onnx

    axes = {INPUT: {0: "batch", 1: "samples"}, OUTPUT: {0: "batch", 1: "frames"}}
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:  # torch gives each weight of a large model a file
        traced = Path(scratch, "traced.onnx")
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # of tracing, which the comparison with the original answers
            torch.onnx.export(
                network,
                (torch.zeros(1, samples),),
                str(traced),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,
            )
        graph = _quantized(traced) if file.name == QUANTIZED else onnx.load(traced)
    graph.graph.output[0].type.tensor_type.shape.dim[2].dim_value = symbols  # sherpa-onnx reads it there
    _save(graph, metadata | {"vocab_size": str(symbols), "sample_rate": str(SAMPLE_RATE)}, file)


def _quantized(file: Path) -> Any:
    """Round each matrix, column by column. Activations are rounded as the graph runs.

    Weights use 7 of their 8 bits. With all 8, sums overflow on x86 processors without VNNI, and give no text.
    """
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    products = [x.name for x in onnx.load(file, load_external_data=False).graph.node if x.op_type == "MatMul"]
    logging.disable(logging.WARNING)  # its advice to prepare the graph, on the root logger
    try:
        quantize_dynamic(
            file,
            rounded := file.with_name(QUANTIZED),
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
            nodes_to_exclude=[name for name in products if _EXACT.search(name)],
            use_external_data_format=True,
        )
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(rounded)


def _save(graph: Any, metadata: dict[str, str], file: Path) -> None:
    import onnx

    onnx.helper.set_model_props(graph, metadata)
    is_large = sum(len(tensor.raw_data) for tensor in graph.graph.initializer) > LARGEST_GRAPH
    onnx.save(graph, file, save_as_external_data=is_large, location=file.name + WEIGHTS_SUFFIX)


def tokens(vocabulary: Vocabulary) -> bytes:
    """Return sherpa-onnx's table of symbols, in which no symbol may hold white space."""
    names = [PIECE_SPACE * vocabulary.symbols_are_words + PIECE_SPACE.join(x.split()) for x in vocabulary.symbols]
    for index in vocabulary.word_ends:
        names[index] = PIECE_SPACE
    names[vocabulary.blank] = "<blk>"
    if max("".join(names).replace(PIECE_SPACE, "").encode()) == 0xC6:
        # As with ƙ or ơ. sherpa-onnx would take the symbols for bytes, and lose words. No frame has this one.
        names.append("\N{DOUBLE QUESTION MARK}")
    return "".join(f"{name} {index}\n" for index, name in enumerate(names)).encode()
