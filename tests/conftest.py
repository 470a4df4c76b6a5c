import gc
import os
from pathlib import Path

import jax
import pytest

import lipjax

jax.config.update("jax_numpy_rank_promotion", "raise")
if jax.__version__.startswith("0.10."):  # Most of the tests' time is compiling, and this halves it.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
gc.set_threshold(200_000)  # As in the command. The collector would take a third of the time of tracing.


def pytest_collection_modifyitems(items):
    slow = set(Path(__file__).with_name("slow.txt").read_text().splitlines())
    for item in items:
        if item.name in slow:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_compilation_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def room_for_more_programs():
    """Each compiled program takes memory maps, and Linux ends a process that has 65,530."""
    gc.freeze()  # Going through all that earlier modules left would take seconds each time.
    if (maps := Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("LIPJAX_TEST_DATA"):
        pytest.skip("LIPJAX_TEST_DATA is not set")
    return Path(os.environ["LIPJAX_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def ag_test(shared):
    import pyarrow.parquet as pq

    return pq.read_table(shared / "data/ag_news/test.parquet").to_pydict()


@pytest.fixture(scope="session")
def authors_model(shared):
    folder = shared / "reference/authors_ag_news"
    return lipjax.import_weights(folder / "weights.npz", folder / "alphabet.json", p=2)


@pytest.fixture(scope="session")
def authors_expected(shared):
    from pyarrow import csv

    table = csv.read_csv(shared / "reference/authors_ag_news/expected.csv")
    return {name: table[name].to_numpy() for name in table.schema.names}


@pytest.fixture(scope="session", params=["news", "news-lipslev"])
def bundled(request):
    return lipjax.load(request.param)
