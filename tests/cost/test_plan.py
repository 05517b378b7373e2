import json
import os
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from speechpt import plan
from speechpt.config.load import load_config
from speechpt.cost import compiler, estimate
from speechpt.cost.estimate import GIB, Shape, Update, shapes_to_plan, summarise
from speechpt.cost.gpus import parse_gpus
from speechpt.cost.slices import parse_slice
from tests.support import ROOT, SHRUNK, load_corpus, model_for, needs_xla, python, tiny

needs_compiler = pytest.mark.skipif(
    not all(map(find_spec, ("torch_xla", "jax", "libtpu"))),
    reason="needs the TPU compiler: libtpu, from the `plan` extra",
)
needs_jax = pytest.mark.skipif(find_spec("jax") is None, reason="jax is not installed")

# XLA's own count for a dumped program. It has its own process, because a started jax makes later forks unsafe.
COUNT_FLOPS = """
import sys
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax._src.lib.mlir import ir
from jax.extend.backend import get_backend

with mlir.make_ir_context(), open(sys.argv[1], "rb") as file:
    text = str(ir.Module.parse(file.read()))
program = xla_client._xla.mlir.mlir_module_to_xla_computation(text, use_tuple_args=False, return_tuple=False)
print(xla_client._xla.hlo_module_cost_analysis(get_backend("cpu"), program.as_hlo_module())["flops"])
"""
RUN = {"updates": 1, "passes": None, "audio_hours": 1, "min_run_hours": 1, "min_cost": None}


def uninstall(monkeypatch, *names):
    """Hide these from `plan`, and show it the rest."""
    monkeypatch.setattr(estimate, "util", SimpleNamespace(find_spec=lambda name: None if name in names else name))


@needs_compiler
def test_tiny_compiles_for_eight_chips_with_one_sum_of_gradients_and_no_all_gather(capsys):
    flags = ["--tpu-type", "v5e-8", "--config", "tiny", "--json", "--dump", "programs", "--price-per-chip-hour", "2"]
    assert plan.main([*flags, "optimization.micro_batches=24"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["fits"] and (result["accumulation_steps"], result["uncounted"]) == (3, 0)
    assert result["collectives"].keys() == {"all-reduce"}
    assert result["min_step_ms"] < result["step_ms"] and not result["needs_compiler"]
    assert all(result[key] > 0 for key in ("peak_gib", "step_ms", "tflop", "gb_accessed", "mfu"))
    assert result["cost"] == pytest.approx(2 * 8 * 20 * result["step_ms"] / 3.6e6)
    assert {"feature_encoder", "attention", "quantizer", "loss", "optimizer"} <= result["parts_ms"].keys()
    programs = {file.name: file.read_bytes() for file in Path("programs").iterdir()}
    assert programs.keys() == {"accumulate_4x32000.stablehlo", "apply.stablehlo"}
    assert all(program.startswith(b"ML\xefR") for program in programs.values())
    assert "estimated" in "".join(plan._report(result))


@needs_compiler
def test_fine_tuning_compiles_for_eight_chips_and_owns_up_to_its_loop(capsys):
    """One loop runs both of CTC's recursions."""
    assert plan.main(["--tpu-type", "v5e-8", "--finetune", "--config", "tiny", "--json", *SHRUNK]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["fits"] and result["collectives"].keys() == {"all-reduce"} and result["uncounted"] == 1
    assert "quantizer" not in result["parts_ms"]


@needs_xla
@needs_jax
def test_without_libtpu_it_dumps_and_gives_the_state_and_a_true_lower_bound(monkeypatch, capsys):
    uninstall(monkeypatch, "libtpu")
    flags = ["--tpu-type", "v5e-8", "--tpu-cores", "1", "--config", "tiny", "--json", "--dump", "programs"]
    assert plan.main([*flags, "--price-per-chip-hour", "2", "optimization.micro_batches=3"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {"fits", "peak_gib", "step_ms", "gb_accessed", "mfu", "cost"} <= set(result["needs_compiler"])
    assert {key for key, value in result.items() if value is None} == {*result["needs_compiler"], "passes"}
    assert result["min_run_hours"] == pytest.approx(20 * result["min_step_ms"] / 3.6e6)
    assert result["min_cost"] == pytest.approx(2 * result["min_run_hours"])
    assert result["state_gib"] * GIB == 16 * sum(x.numel() for x in model_for(tiny()).parameters())
    assert result["min_step_ms"] == pytest.approx(result["tflop"] / 197 * 1e3)
    report = "\n".join(plan._report(result))
    assert "Lower bound" in report and "need the TPU compiler" in report and "fits" not in report

    assert sorted(os.listdir("programs")) == ["accumulate_4x32000.stablehlo", "apply.stablehlo"]
    traced = float(python("-c", COUNT_FLOPS, "programs/accumulate_4x32000.stablehlo").stdout)
    # The program also has elementwise work, which is much of so narrow a model's.
    assert 0.3 < result["tflop"] * 1e12 / (3 * traced) < 1


@needs_xla
def test_without_jax_it_still_plans_and_says_that_it_could_not_dump(monkeypatch, capsys):
    Path("hidden").mkdir()
    Path("hidden/jax.py").write_text("raise ModuleNotFoundError('jax')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["hidden", str(ROOT)]))
    uninstall(monkeypatch, "jax", "libtpu")
    assert plan.main(["--tpu-type", "v5e-8", "--finetune", "--config", "tiny", "--dump", "programs", *SHRUNK]) == 2
    printed = capsys.readouterr()
    assert "8 devices" in printed.out and "Lower bound" in printed.out
    assert "--dump needs jax" in printed.err and not Path("programs").exists()


@needs_xla
@needs_jax
def test_with_libtpu_each_traced_program_reaches_the_compiler_and_its_costs_the_plan(monkeypatch, capsys):
    """All but the call into libtpu, which is replaced."""
    uninstall(monkeypatch)
    compiled, run = [], estimate._run
    monkeypatch.setattr(compiler, "os", SimpleNamespace(environ={}))
    monkeypatch.setattr(compiler, "compile_for_tpu", lambda program, target: compiled.append((program, target)))
    monkeypatch.setattr(compiler, "read_costs", lambda executable, frames: costs(10, 1, 2, 0))
    monkeypatch.setattr(
        estimate, "_run", lambda name, job: compiler.main(job) if name == "compiler" else run(name, job)
    )
    assert plan.main(["--tpu-type", "v5e-8", "--config", "tiny", "--json", "--dump", "programs", *SHRUNK]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["fits"], result["step_ms"], result["tflop"], result["needs_compiler"]) == (True, 20, 2, [])
    assert [program for program, _ in compiled] == [file.read_bytes() for file in sorted(Path("programs").iterdir())]
    assert [target["devices"] for _, target in compiled] == [8, 8]
    assert "an estimated 20.0 ms" in "".join(plan._report(result))


def test_a_state_that_fills_the_device_does_not_fit_even_without_the_compiler():
    shapes = [Shape(5, 250_000, 250_000, 1)]
    result = summarise(load_config("base"), parse_slice("v5e-8"), shapes, Update(16 * GIB, {}), None)
    assert result["fits"] is False and "fits" not in result["needs_compiler"]
    assert "DOES NOT FIT" in "".join(plan._report(result | RUN))


@pytest.mark.skipif(find_spec("libtpu") is not None, reason="the TPU compiler is installed")
def test_the_benchmark_says_that_it_needs_the_compiler():
    result = python(ROOT / "benchmarks" / "tpu.py")
    assert (result.returncode, result.stdout) == (1, "") and "needs the TPU compiler" in result.stderr


def costs(milliseconds, arguments, temporaries, other_state):
    sizes = {"arguments": arguments, "temporaries": temporaries, "other_state": other_state, "results": 0, "code": 0}
    counts = {"flops": 1e12, "bytes_accessed": 1e9, "collectives": {}, "uncounted": 0}
    operations = [[milliseconds * 1.5e6, "attention.3/aten__einsum", "fusion.1", "bf16[1]"]]
    return {name: size * GIB for name, size in sizes.items()} | counts | {"operations": operations}


def test_an_update_adds_up_its_buckets_steps_and_optimizer():
    config, shapes = load_config("base"), [Shape(5, 250_000, 250_000, 0.75), Shape(10, 140_000, 130_000, 0.25)]
    programs = {"a": costs(40, 1, 3, 1), "b": costs(20, 1, 2, 1), "apply": costs(5, 2, 0, 0)}
    result = summarise(config, parse_slice("v5e-16"), shapes, Update(GIB, programs), None)
    assert (result["fits"], result["peak_gib"], result["tflop"]) == (True, 5, 5)
    assert result["parts_ms"] == pytest.approx({"attention": 4 * 35, "optimizer": 5})
    assert result["chip_hours"] == pytest.approx(16 * 400_000 * 0.145 / 3600)
    on_v3 = summarise(config, parse_slice("v3-8"), shapes, Update(GIB, programs), None)
    assert on_v3["chip_hours"] == pytest.approx(4 * on_v3["run_hours"])  # two cores on each chip


@pytest.mark.parametrize(
    ("step", "state", "advice"),
    [
        (costs(40, 1, 25, 1), 2, "dataset.max_tokens=500000 optimization.micro_batches=160 should fit"),
        ({"out_of_memory": 26 * GIB, "other_state": GIB}, 2, "dataset.max_tokens=500000"),
        (costs(40, 1, 100, 1), 2, "Not even one row fits"),
        (costs(40, 8, 1, 8), 16, "more memory"),
    ],
)
def test_what_does_not_fit_gets_a_setting_that_would(step, state, advice):
    programs = {"accumulate": step, "apply": costs(5, state, 0, 0)}
    result = summarise(
        load_config("base"), parse_slice("v5e-8"), [Shape(5, 250_000, 250_000, 1)], Update(GIB, programs), None
    )
    assert not result["fits"] and advice in result["advice"] and advice in "".join(plan._report(result | RUN))


def test_shapes_come_from_the_manifest_or_else_from_the_longest_clip(manifests):
    assert shapes_to_plan(load_config("large"), None, True) == [Shape(3, 320_000, 320_000, 1)]
    config = tiny(data=manifests)
    largest, every = (
        shapes_to_plan(config, load_corpus(config, "train"), every_bucket) for every_bucket in (False, True)
    )
    assert largest == [every[0]._replace(share=1)] and every[0].length == 32000 > every[1].length
    uneven = tiny("dataset.max_tokens=62000", data=manifests)  # one long row, or two shorter ones
    assert [shape.rows for shape in shapes_to_plan(uneven, load_corpus(uneven, "train"), True)] == [2, 1]
    assert sum(shape.share for shape in every) == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "chips", "devices", "topology"),
    [
        ("v2-8", 4, 8, "v2:2x2"),
        ("v3-32", 16, 32, "v3:4x4"),
        ("v4-32", 16, 16, "v4:2x2x4"),
        ("v5litepod-64", 64, 64, "v5e:8x8"),
        ("v5p-8", 4, 4, "v5:2x2x1"),
        ("V6E-1", 1, 1, "v6e:2x2"),
    ],
)
def test_slices_by_name(name, chips, devices, topology):
    tpu = parse_slice(name)
    assert (tpu.chips, tpu.devices, tpu.compiler_target()["topology"]) == (chips, devices, topology)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tpu-type", "v9-8"], "v2, v3, v4, v5e, v5p, v6e"),
        (["--tpu-type", "v5e-7"], "1, 4, 8, 16"),
        (["--tpu-type", "v5e-8", "--tpu-cores", "4"], "neither one core nor all"),
        (["--tpu-type", "v5e-8", "--price-per-chip-hour", "nan"], "not a price"),
        (["--tpu-type", "v5e-8", "dataset.max_tokens=100000"], "less than one row"),
        (["--tpu-type", "v5e-8", "--dump", "programs"], "--dump needs jax and torch_xla"),
        (["--tpu-type", "v5e-8", "--nproc", "2"], "Remove --nproc"),
        (["--gpu-type", "A1000"], "H100, A100"),
        (["--gpu-type", "T4", "--nproc", "0"], "Give 1 or more"),
        (["--gpu-type", "T4", "--tpu-cores", "1"], "are for a TPU"),
    ],
)
def test_bad_input_and_a_missing_extra_are_named(flags, message, monkeypatch, capsys):
    uninstall(monkeypatch, "torch_xla", "jax", "libtpu")
    assert plan.main(flags) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "card"),
    [("a100", "A100"), ("NVIDIA A100-SXM4-80GB", "A100-80GB"), ("Tesla T4", "T4"), ("GeForce RTX 4090", "RTX4090")],
)
def test_gpus_by_name(name, card):
    assert parse_gpus(name, 1).name == card


def test_gpus_get_their_state_hours_and_cost_with_no_xla(manifests, monkeypatch, capsys):
    uninstall(monkeypatch, "torch_xla", "jax", "libtpu")
    flags = ["--gpu-type", "A100", "--config", "tiny", f"task.data={manifests}", "optimization.micro_batches=4"]
    results = []
    for more in (["--nproc=1"], ["--nproc=4"], ["--nproc=3"]):
        assert plan.main([*flags, *more, "--json", "--all-buckets", "--price-per-chip-hour", "3"]) == 0
        out, err = capsys.readouterr()
        results.append(json.loads(out))
        assert ("do not divide" in err) == (more == ["--nproc=3"])
    one, four, _ = results
    assert one["state_gib"] * GIB == 16 * sum(x.numel() for x in model_for(tiny()).parameters())
    assert one["min_run_hours"] == pytest.approx(20 * one["model_tflop"] / 312 / 3600)
    assert one["min_run_hours"] == pytest.approx(4 * four["min_run_hours"])
    assert one["min_cost"] == pytest.approx(four["min_cost"]) == pytest.approx(3 * one["min_run_hours"])
    assert plan.main(flags) == 0 and "Lower bound" in capsys.readouterr().out
