import argparse
import ast
import inspect
import os
import re
import zipfile
from importlib import import_module

import pytest

import speechpt
from speechpt import pretrain
from speechpt.__main__ import COMMANDS
from speechpt.config.load import all_keys
from speechpt.errors import INTERRUPTED
from speechpt.inference.speech_model import SpeechModel
from tests.support import CPU, ROOT, SHRUNK, arguments, python, read_log, write_audio

OPTION = r"--[a-z][a-z-]+"
PACKAGE = ROOT / "speechpt"
LEVELS = """errors util config audio text data prepare model losses kernels backend interop checkpoint train tasks
inference diagnostics cost cli"""


def imports(file):
    """Yield every name that a file imports, in full: `from speechpt import train` gives `speechpt.train`."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_top_level_holds_the_commands_and_errors():
    modules = {file.stem for file in PACKAGE.glob("*.py")} | {x.parent.name for x in PACKAGE.glob("*/__main__.py")}
    assert modules == {*COMMANDS, "errors", "__init__", "__main__"}


def test_imports_point_down():
    levels = {name: level for level, name in enumerate(LEVELS.split())}
    levels |= dict.fromkeys([*COMMANDS, "__init__", "__main__"], len(levels))
    levels["align"] += 1  # it hands its clips to `manifest`
    for file in PACKAGE.rglob("*.py"):
        home = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        used = {name.split(".")[1] for name in imports(file) if name.startswith("speechpt.")} - {home}
        assert not [name for name in used if levels[name] >= levels[home]], file


def test_only_the_backend_imports_torch_xla():
    found = [file for file in PACKAGE.rglob("*.py") if any(name.startswith("torch_xla") for name in imports(file))]
    assert {(file.parent.name, file.name[:3]) for file in found} == {("backend", "xla")}


def test_the_model_and_the_losses_name_no_device():
    for file in [*(PACKAGE / "model").glob("*.py"), *(PACKAGE / "losses").glob("*.py")]:
        named = r"(?i)(?<![a-z])[tgc]pu|cuda|xla|spmd|dnn|backend|(?<![.\w])device(?!=)"
        assert not re.findall(named, file.read_text()), file


def test_the_training_loop_names_no_objective():
    for file in (PACKAGE / "train").glob("*.py"):
        assert not re.findall(r"(?i)gumbel|perplexity|2vec|(?<![a-z])(ctc|[wc]er(?![a-z]))", file.read_text()), file


@pytest.mark.parametrize("command", COMMANDS)
def test_help_gives_examples_that_parse(command, monkeypatch, capsys):
    module = import_module(f"speechpt.{command}")
    with pytest.raises(SystemExit):
        module.main(["--help"])
    examples = re.findall(rf"^  speechpt {command} (.*)", capsys.readouterr().out, re.M)
    assert 2 <= len(examples) <= 3
    parse = argparse.ArgumentParser.parse_intermixed_args

    def parse_and_stop(parser, words):
        overrides = getattr(parse(parser, words), "overrides", [])
        assert {override.partition("=")[0] for override in overrides} <= all_keys().keys()
        raise KeyboardInterrupt

    monkeypatch.setattr(argparse.ArgumentParser, "parse_intermixed_args", parse_and_stop)
    assert all(module.main(example.split()) == INTERRUPTED for example in examples)


def test_the_first_line_comes_before_torch_is_imported():
    for command in (["pretrain", "--device", "cpu"], ["transcribe", "model", "a.wav"], ["convert", "model", "dest"]):
        said = python("-X", "importtime", "-m", "speechpt", *command).stderr
        before, first_line, _ = said.partition("Starting speechpt")
        assert first_line and not re.search(r"\| +torch\b", before)


def test_help_manifests_and_print_config_do_not_import_torch(tmp_path):
    write_audio(tmp_path / "audio" / "a.wav", 800)
    helps = ([name, "--help"] for name in COMMANDS)
    for command in (["--help"], ["manifest", "audio"], ["pretrain", "--print-config"], *helps):
        result = python("-X", "importtime", "-m", "speechpt", *command)
        assert (
            result.returncode == 0 and "speechpt" in result.stderr and not re.search(r"\| +torch$", result.stderr, re.M)
        )


def test_the_wheel_pretrains_away_from_the_checkout(manifests, tmp_path):
    assert python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT).returncode == 0
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert sorted(os.listdir("site/speechpt/review/page")) == sorted(os.listdir(PACKAGE / "review" / "page"))
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    found = python("-c", "from speechpt.config.load import SHIPPED; print(SHIPPED)", env=installed)
    assert found.stdout.strip() == str(tmp_path / "site" / "speechpt" / "configs")
    result = python("-m", "speechpt", "pretrain", "--config", "tiny", f"task.data={manifests}", env=installed)
    assert result.returncode == 0, result.stderr
    assert read_log("runs/pretrain_tiny")[-1]["num_updates"] == 20


def test_the_reference_lists_every_command_with_its_options(capsys):
    text = (ROOT / "docs" / "reference.md").read_text()
    sections = dict(re.findall(r"^### speechpt (\w+)\n(.*?)(?=^#)", text, re.M | re.S))
    assert sections.keys() == COMMANDS.keys()
    sections["finetune"] += sections["pretrain"]
    decoding = text.partition("`DECODING` stands for")[2].partition("\n#")[0]
    sections = {command: section.replace("[DECODING]", decoding) for command, section in sections.items()}
    for command, section in sections.items():
        with pytest.raises(SystemExit):
            import_module(f"speechpt.{command}").main(["--help"])
        options = " ".join(re.findall(r"^  (-.*?)(?:  |$)", capsys.readouterr().out, re.M))
        shared = {"--help", "--tpu", "--tpu-cores", "--device"}
        assert set(re.findall(OPTION, options)) - shared == set(re.findall(OPTION, section)) - shared, command


def test_the_reference_has_the_public_names_with_their_signatures():
    def signature(function):
        plain = [x.replace(annotation=x.empty) for x in inspect.signature(function).parameters.values()]
        return str(inspect.Signature([x for x in plain if x.name != "self"])).replace("'", '"')

    text = (ROOT / "docs" / "reference.md").read_text().partition("\n## Python")[2]
    listed = dict(re.findall(r"^\| `([\w.]+)(\(.*?\))?` \|", text, re.M))
    public = {f"speechpt.{name}": getattr(speechpt, name) for name in speechpt.__all__}
    modules = {name: import_module(f"speechpt.{name}") for name in COMMANDS}
    public |= {f"speechpt.{name}.run": module.run for name, module in modules.items() if hasattr(module, "run")}
    public |= {f"model.{name}": x for name, x in vars(SpeechModel).items() if not name.startswith("_")}
    assert listed == {name: signature(x) if inspect.isfunction(x) else "" for name, x in public.items()}


def test_the_reference_lists_the_files_and_log_keys_of_a_run(manifests):
    assert pretrain.main(arguments(manifests, "run", *CPU, *SHRUNK, updates=1)) == 0
    words = set(re.findall(r"`([\w.]+)/?`", (ROOT / "docs" / "reference.md").read_text()))
    files = {*os.listdir("run"), *os.listdir("run/checkpoint_1")} - {"checkpoint_1"}
    assert files | {key for line in read_log("run") for key in line} <= words


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("d*/*.md")]:
        for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles], anchor


def test_the_reference_lists_every_key():
    text = (ROOT / "docs" / "reference.md").read_text()
    listed = set()
    for section, table in re.findall(r"^### `(\w+)`\n(.*?)(?=^#)", text, re.M | re.S):
        listed |= {
            f"{section}.{key}" for row in re.findall(r"^\|(.*?)\|", table, re.M) for key in re.findall(r"`(\w+)`", row)
        }
    assert listed == all_keys().keys()
