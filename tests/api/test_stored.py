"""Models that were saved in each released format open, and give the results that were recorded with them."""

import json
from pathlib import Path

import numpy as np
import pytest

import lipjax
from lipjax.api.architectures import ARCHITECTURES
from lipjax.audio.options import AUDIO_ARCHITECTURES
from tests import sounds
from tests.zoo import Convolution

STORED = Path(__file__).parents[1] / "stored"
TEXTS = ["apple pear plum and the mango cherry pear", "HAMMER and saw, the chisel 😀 drill wrench", "owl", ""]
CLIPS = [sounds.tone(hertz, 0.2) * np.hanning(1600) for hertz in (300, 1100, 2600)]


def results_of(architecture):
    model = lipjax.load(STORED / architecture, Convolution if architecture == "module" else None)
    if architecture in AUDIO_ARCHITECTURES:
        inputs, proved = CLIPS, lipjax.certify(model, CLIPS, epsilon=0.005, method="crown").verdict
    else:
        inputs, proved = TEXTS, lipjax.certify(model, TEXTS).radius
    return {"classes": model.classes, "logits": model.logits(inputs).tolist(), "proved": proved.tolist()}


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, *AUDIO_ARCHITECTURES])
def test_a_stored_model_gives_its_recorded_results(architecture):
    expected, found = json.loads((STORED / "expected.json").read_text())[architecture], results_of(architecture)
    np.testing.assert_allclose(found.pop("logits"), expected.pop("logits"), rtol=1e-4, atol=1e-3)
    assert found == expected
