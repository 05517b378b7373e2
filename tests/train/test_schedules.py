import csv

import pytest

from speechpt.config.load import load_config
from speechpt.tasks import make_task
from speechpt.train.schedules import learning_rate
from tests.support import tiny


def test_the_rate_follows_fairseqs_log(reference_data):
    folder = reference_data / "fairseq" / "learning"
    config = load_config(folder / "config.yaml")
    with (folder / "train_curve.tsv").open() as file:
        logged = {int(row["update"]): float(row["lr"]) for row in csv.DictReader(file, delimiter="\t")}
    assert {update: learning_rate(config, update) for update in logged} == pytest.approx(logged, rel=1e-5)


@pytest.mark.parametrize(
    ("overrides", "rates"),
    [
        (["warmup_updates=10"], {0: 0, 5: 0.5, 10: 1, 55: 0.5, 100: 0}),
        (["warmup_updates=0", "power=2", "end_learning_rate=0.2"], {0: 1, 50: 0.4, 100: 0.2}),
        (["warmup_updates=400"], {100: 0.25}),
        (["warmup_updates=0", "total_num_update=50"], {25: 0.5, 70: 0}),
        (["_name=cosine", "warmup_updates=10"], {0: 0, 5: 0.5, 10: 1, 40: 0.75, 55: 0.5, 70: 0.25, 100: 0}),
        (["_name=cosine", "warmup_updates=0", "total_num_update=60", "end_learning_rate=0.2"], {20: 0.8, 70: 0.2}),
        (["_name=tri_stage", "final_lr_scale=0.04"], {0: 0.01, 5: 0.505, 10: 1, 50: 1, 75: 0.2, 100: 0.04}),
    ],
)
def test_schedule_shapes(overrides, rates):
    config = tiny("optimization.lr=1", "optimization.max_update=100", *(f"lr_scheduler.{key}" for key in overrides))
    assert {done: learning_rate(config, done) for done in rates} == pytest.approx(rates)


@pytest.mark.parametrize(("name", "update", "floor"), [("base", 277_259, 0.5), ("large", 599_145, 0.1)])
def test_the_temperature_reaches_its_floor_when_the_recipes_does(name, update, floor):
    schedule = make_task(load_config(name)).schedule
    assert schedule(0)["temp"] == 2
    assert schedule(update - 1)["temp"] > floor == schedule(update)["temp"]
