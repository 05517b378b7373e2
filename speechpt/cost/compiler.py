"""Compile one traced program for a TPU, in a process of its own: `python -m speechpt.cost.compiler JOB.json`.

It writes the program as StableHLO, which needs only jax, and stops there unless the job has `compile` set.

libtpu has the compiler, and jax can call it without a chip. `ENVIRONMENT` must be set before either is loaded, or
libtpu asks a cloud metadata server about a machine that is not there.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

ENVIRONMENT = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-8",  # of this machine, not of the target
    "TPU_WORKER_HOSTNAMES": "localhost",
    "JAX_PLATFORMS": "cpu",
    "TPU_LOG_DIR": "disabled",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}
COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-permute")
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%?(?P<name>\S+) = (?P<shape>\(.*?\)|\S+) (?P<opcode>[\w-]+)\(")


def as_stablehlo(hlo: bytes, job: dict[str, Any]) -> bytes:
    """Convert HLO to StableHLO, and add the shardings and buffer donations that a trace's placeholders lack."""
    from jax._src.interpreters import mlir
    from jax._src.lib import xla_client
    from jax._src.lib.mlir import ir

    devices = job["target"]["devices"]

    def sharding(kind: Any, split: bool) -> Any:
        tiles = ",".join([str(devices), *["1"] * (ir.RankedTensorType(kind).rank - 1)])
        return ir.StringAttr.get(f"{{devices=[{tiles}]<=[{devices}]}}" if split else "{replicated}")

    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(xla_client._xla.mlir.hlo_to_stablehlo(hlo))
        main: Any = ir.SymbolTable(module.operation)["main"]
        arguments: list[dict] = [{} for _ in job["split"]]
        results: list[dict] = [{} for _ in job["split_results"]]
        for argument, result in zip(arguments, job["aliases"], strict=True):
            if result is not None:
                argument["tf.aliasing_output"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), result)
        if devices > 1:
            kinds = [*main.type.inputs, *main.type.results]
            splits = job["split"] + job["split_results"]
            for attributes, kind, split in zip(arguments + results, kinds, splits, strict=True):
                attributes["mhlo.sharding"] = sharding(kind, split)
        main.arg_attrs = ir.ArrayAttr.get([ir.DictAttr.get(attributes) for attributes in arguments])
        main.result_attrs = ir.ArrayAttr.get([ir.DictAttr.get(attributes) for attributes in results])
        return mlir.module_to_bytecode(module)


def compile_for_tpu(program: bytes, target: dict[str, Any]) -> Any:
    import numpy as np
    from jax._src import compiler
    from jax._src.lib import xla_client
    from jax.experimental import topologies

    devices = topologies.get_topology_desc(target["topology"], "tpu", **target["options"]).devices[: target["devices"]]
    options = compiler.get_compile_options(1, len(devices), np.array([[device.id for device in devices]]))
    options.executable_build_options.use_shardy_partitioner = False
    return devices[0].client.compile(program, xla_client.DeviceList(tuple(devices)), options)


def read_costs(executable: Any, frames: int = 1) -> dict[str, Any]:
    """Return the compiler's estimates of a program's cycles, arithmetic and memory.

    A loop's cycles count once for each pass. If the compiler does not state their number, it is a row's `frames`.
    """
    text = executable.hlo_modules()[0].to_string()
    memory = executable.get_compiled_memory_stats()
    operations = []
    collectives = dict.fromkeys(COLLECTIVES, 0)
    passes_of = {}  # by the name of a loop's body
    for loop in re.finditer(r" while\(.*body=%?([\w.-]+).*", text):
        stated = re.search(r'"known_trip_count":\{"n":"([0-9]+)"', loop[0])
        passes_of[loop[1]] = int(stated[1]) if stated else frames
    passes = 1
    for line in text.splitlines():
        if computation := re.match(r"(?:ENTRY )?%?([\w.-]+) .*\{$", line):
            passes = passes_of.get(computation[1], 1)
        if not (instruction := _INSTRUCTION.match(line)):
            continue
        opcode = instruction["opcode"].removesuffix("-start")
        if opcode in collectives:
            collectives[opcode] += 1
        elif opcode != "while" and (cycles := re.search(r'"estimated_cycles":"([0-9]+)"', line)):
            origin = re.search(r'op_name="([^"]*)"', line)
            shape = re.sub(r"\{[^}]*\}|/\*.*?\*/", "", instruction["shape"])
            operations.append([passes * int(cycles[1]), origin[1] if origin else "", instruction["name"], shape])
    analysis = executable.cost_analysis()
    return {
        "operations": operations,
        "collectives": collectives,
        "uncounted": text.count('custom_call_target="tpu_custom_call"'),
        "flops": analysis["flops"],
        "bytes_accessed": analysis["bytes accessed"],
        "temporaries": memory.temp_size_in_bytes,
        "code": memory.generated_code_size_in_bytes,
        "arguments": memory.argument_size_in_bytes,
        "results": memory.output_size_in_bytes - memory.alias_size_in_bytes,
    }


def main(job_file: Path) -> None:
    job = json.loads(job_file.read_text())
    for name in [name for name in os.environ if name.startswith("TPU_")]:  # of a TPU VM, which may be another type
        del os.environ[name]
    os.environ.update(ENVIRONMENT)
    program = as_stablehlo(job_file.with_suffix(".hlo").read_bytes(), job)
    job_file.with_suffix(".stablehlo").write_bytes(program)
    if not job["compile"]:
        return
    try:
        costs = read_costs(compile_for_tpu(program, job["target"]), job["frames"])
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        if used := re.search(r"Used ([0-9.]+)([MGT])", str(error)):
            costs = {"out_of_memory": float(used[1]) * {"M": 2**20, "G": 2**30, "T": 2**40}[used[2]]}
        elif single := re.search(r"\(size=([0-9]+)\)", str(error)):  # one tensor alone is too large
            costs = {"out_of_memory": int(single[1])}
        else:
            raise
    job_file.with_suffix(".costs").write_text(json.dumps(costs))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
