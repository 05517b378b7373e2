import gc
import itertools
import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.inference.support import ctc_folder
from tests.support import SHRUNK, save, tiny, write_corpus, write_labelled_corpus

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["PJRT_DEVICE"] = "CPU"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # the same programs, compiled three times as fast
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
os.environ["OMP_NUM_THREADS"] = "1"  # small models gain nothing from threads, which crawl on a busy machine
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # so that a GPU's fp32 is as exact as a CPU's
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("CPU_NUM_DEVICES", None)
torch.set_num_threads(1)

_BUCKETS = itertools.count()
REFERENCE_DATA = Path(folder).resolve() if (folder := os.environ.get("SPEECHPT_TEST_DATA")) else None


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through all of torch, jax and transformers again


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session")
def reference_data():
    if REFERENCE_DATA is None:
        pytest.skip("needs reference data: set SPEECHPT_TEST_DATA (see CONTRIBUTING.md)")
    assert REFERENCE_DATA.is_dir(), f"SPEECHPT_TEST_DATA={REFERENCE_DATA} is not a folder"
    return REFERENCE_DATA


@pytest.fixture(scope="session")
def manifests(tmp_path_factory):
    """A corpus that fills both of `tiny`'s buckets. Tests must not change it."""
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """The same with transcripts."""
    return write_labelled_corpus(tmp_path_factory.mktemp("labelled"))


@pytest.fixture(scope="session")
def origin(tmp_path_factory):
    """A pretraining checkpoint to start from."""
    return save(tmp_path_factory.mktemp("origin"), 1, tiny(*SHRUNK))


@pytest.fixture(scope="session")
def recogniser(tmp_path_factory):
    """A random CTC model's folder. Tests must not change it."""
    ctc_folder(folder := tmp_path_factory.mktemp("recogniser") / "model")
    return folder


@pytest.fixture(scope="session")
def _s3_server():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(_s3_server, monkeypatch):
    """The URL of an empty bucket on a real S3 server, on loopback."""
    import s3fs

    for name in [
        name for name in os.environ if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy")
    ]:
        monkeypatch.delenv(name)
    settings = {"ENDPOINT_URL": _s3_server, "EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}
    for name, value in (settings | {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem().mkdir(name := f"bucket{next(_BUCKETS)}")
    return f"s3://{name}"


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
