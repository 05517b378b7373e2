from pathlib import Path

import pytest
import torch

from speechpt import UserError, convert, evaluate
from speechpt.checkpoint.open import open_pretrained
from tests.inference.support import LETTERS, ctc_folder, ctc_model
from tests.support import model_for, read_tensors, save, tiny


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_a_run_folder_is_verified_and_converts_without_its_state(scheme, tmp_path):
    config = tiny("common.seed=5")
    save(f"{scheme}{tmp_path}/run", 3, config)
    assert convert.main([f"{scheme}{tmp_path}/run", f"{scheme}{tmp_path}/shared"]) == 0
    run, shared = (open_pretrained(f"{scheme}{tmp_path}/{name}") for name in ("run", "shared"))
    assert (run.config, run.progress.update) == (config, 3) and not hasattr(shared, "progress")
    for opened in (run, shared):
        torch.testing.assert_close(read_tensors(opened), dict(model_for(config).state_dict()), rtol=0, atol=0)
    assert convert.main([f"{scheme}{tmp_path}/run", f"{scheme}{tmp_path}/shared"]) == 2
    if not scheme:
        files = {file.name: file.read_bytes() for file in Path("shared").iterdir()}
        assert files.keys() == {"README.md", "config.json", "model.safetensors", "preprocessor_config.json"}
        assert str(tmp_path).encode() not in b"".join(files.values())
        weights = Path("run/checkpoint_3/model.safetensors")
        weights.write_bytes(weights.read_bytes()[:-4] + b"1234")
        with pytest.raises(UserError, match="checksum"):
            open_pretrained("run")


def test_a_stored_config_is_not_refused_by_a_later_rule(manifests, monkeypatch):
    def later_rule(config):
        raise UserError("this is no longer allowed.")

    save("run", 1)
    monkeypatch.setattr("speechpt.config.load.check", later_rule)
    assert evaluate.main(["run", "--device", "cpu", "--data", str(manifests)]) == convert.main(["run", "shared"]) == 0


def test_opening_reads_no_tensor(monkeypatch):
    save("run", 1)
    ctc_folder("model")
    monkeypatch.setattr("speechpt.interop.tensor_files._read", lambda *_: pytest.fail("read a tensor"))
    assert open_pretrained("run").tensors and open_pretrained("model").symbols == len(LETTERS)


def test_a_fine_tuned_run_has_its_head_and_vocabulary():
    model, pretrained = ctc_model()
    folder = save("run", 1, pretrained.config, model, LETTERS)
    (folder / "vocab.json").write_text('{"<pad>": 0}')  # it has no checksum, so it must not count
    opened = open_pretrained("run")
    assert opened.vocabulary == LETTERS and opened.tensors["head.weight"].read().equal(model.head.weight)


@pytest.mark.parametrize("name", ["runs/pretrain_bsae", "model", "a/b.pt", "a/checkpoint_5", "./a/b", "/a/b", "a/b/c"])
def test_a_mistyped_path_is_not_looked_for_on_the_hub(name, monkeypatch):
    Path("runs/pretrain_base").mkdir(parents=True)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("asked the hub"))
    with pytest.raises(UserError, match=r"does not exist\.") as error:
        open_pretrained(name)
    assert ("Did you mean runs/pretrain_base?" in str(error.value)) == name.startswith("runs")
