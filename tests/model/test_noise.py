import pytest
import torch

from speechpt.backend.choose import open_backend
from speechpt.model import noise as noise_module
from speechpt.model.noise import Noise, dropout
from tests.support import DEVICES, model_for, statistics_and_gradients, tiny, training_batch

SEEDS = torch.tensor([0, 1, 2, -7, 2**31 - 1, -(2**31)], dtype=torch.int32)


def test_dropout_has_its_rate_and_keeps_the_mean_in_bf16_too():
    for dtype in (torch.float32, torch.bfloat16):
        x = 1 + torch.rand(6, 300, 200, generator=torch.Generator().manual_seed(0)).to(dtype)
        dropped = dropout(x, 0.1, Noise(SEEDS), 0).float()
        assert float((dropped == 0).float().mean()) == pytest.approx(0.1, abs=0.002)
        assert float(dropped[dropped > 0].sum() / x[dropped > 0].float().sum()) == pytest.approx(1 / 0.9, rel=3e-4)
    assert dropout(x, 0.1, None, 0) is x


def test_masks_are_as_uncorrelated_as_a_generators_between_rows_columns_seeds_and_sites():
    def worst(masks):
        correlations = torch.corrcoef(masks.float()).fill_diagonal_(0)
        return float(correlations.std()) * masks.shape[1] ** 0.5, float(correlations.abs().max()) * masks.shape[
            1
        ] ** 0.5

    mask = Noise(SEEDS).below(0.1, (6, 500, 500))
    sites = torch.cat([Noise(SEEDS).at(site).below(0.1, (6, 100, 100)) for site in range(50)]).flatten(1)
    for masks in (mask[0], mask[3].T, sites):
        spread, largest = worst(masks)  # in standard deviations of independent masks
        assert spread == pytest.approx(1, abs=0.03) and largest < 6.5
    singular = torch.linalg.svdvals((mask[1].float() - 0.1) / 0.3)
    assert float(singular[0]) == pytest.approx(2 * 500**0.5, rel=0.04)  # no low-rank pattern


def test_gumbel_noise_has_its_moments():
    noise = Noise(SEEDS).gumbel((6, 200, 2, 320))
    assert (float(noise.mean()), float(noise.std())) == pytest.approx((0.5772, 1.2825), abs=0.006)


@pytest.mark.parametrize("device", DEVICES[1:])
def test_every_device_draws_the_same_bits(device):
    bits = Noise(SEEDS.to(open_backend(device).device)).at(3000).bits((6, 3, 4, 5))
    assert torch.equal(bits.cpu(), Noise(SEEDS).at(3000).bits((6, 3, 4, 5)))


def test_every_use_in_a_pass_has_its_own_site_and_every_row_its_own_seed(manifests, monkeypatch):
    config = tiny(
        "model.encoder_layers=3", "model.activation_dropout=0.1", "optimization.micro_batches=2", data=manifests
    )
    sites, bits = [], noise_module.Noise.factors
    monkeypatch.setattr(Noise, "factors", lambda self, shape: sites.append(self.site) or bits(self, shape))
    batch = training_batch(config)
    model_for(config)(batch, torch.ones(1), Noise(batch.seeds.flatten()))
    assert len(sites) == len(set(sites)) == 4 + 3 * 4
    seeds = torch.cat([training_batch(config, update, (0, 1)).seeds.flatten() for update in (1, 2)])
    assert len(seeds.unique()) == len(seeds)


def test_recomputed_layers_repeat_their_dropout(manifests):
    results = []
    for recompute in (False, True):
        config = tiny("model.encoder_layers=2", f"model.checkpoint_activations={recompute}", data=manifests)
        model, calls = model_for(config), []
        model.encoder.transformer.layers[0].register_forward_pre_hook(lambda *_, calls=calls: calls.append(1))
        results.append(statistics_and_gradients(model, config, training_batch(config))[1])
        assert len(calls) == 1 + recompute
    assert all(torch.equal(results[0][name], results[1][name]) for name in results[0])


def test_compiled_noise_is_the_same_and_never_overflows_an_int32():
    graphs, noise = [], Noise(torch.tensor([-(2**31), 7], dtype=torch.int32)).at(50)
    bits = torch.compile(noise.bits, fullgraph=True, backend=lambda graph, _inputs: graphs.append(graph) or graph)
    assert torch.equal(bits((2, 99, 5)), noise.bits((2, 99, 5)))
    sums = [node for node in graphs[0].graph.nodes if node.name.startswith(("mul", "add"))]
    assert {node.meta["example_value"].dtype for node in sums} == {torch.int64}
