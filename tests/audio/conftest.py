import pytest

import lipjax
from tests import sounds

QUICK = {"seconds": 0.25, "channels": 12, "batch_size": 16, "epochs": 60, "validation": 0, "learning_rate": 0.02}


@pytest.fixture(scope="session")
def words(tmp_path_factory):
    return sounds.write_words(tmp_path_factory.mktemp("words"), 12)


@pytest.fixture(scope="session")
def few_words(tmp_path_factory):
    return sounds.write_words(tmp_path_factory.mktemp("few"), 2, seed=1)


@pytest.fixture(scope="session")
def quick():
    return QUICK


@pytest.fixture(scope="session", params=["spectrogram", "waveform"])
def stored(request):
    """Trained on `sounds.write_words`, and kept so that every release must open them."""
    return lipjax.load(request.config.rootpath / "tests/stored" / request.param)
