"""A certificate covers the file as it was given: at its own rate, in each of its channels, and with its own peak."""

import json
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from scipy.signal import upfirdn

import lipjax
from lipjax.audio.architectures import spectrogram_network
from lipjax.audio.certificates import Threat
from lipjax.cli import options
from lipjax.cli.main import run
from lipjax.data.clips import as_clip, hear
from lipjax.data.labels import Classes
from lipjax.data.resampling import resampler
from lipjax.runtime.tiered import tiered
from tests import networks, sounds

RATES = [6000, 11025, 16000, 44100]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)


@pytest.mark.parametrize("rate", RATES)
def test_the_resampler_is_one_filter_and_its_spread_is_reached(rate):
    one, rng = resampler(rate, 8000), np.random.default_rng(0)
    samples, (places, weights) = rng.normal(size=one.n_inputs(500)), one.taps(np.arange(one.up))
    lags = np.arange(one.up)[:, None] * one.down - places * one.up
    delay = -(lags.min() // one.down)
    taps = np.zeros(lags.max() + delay * one.down + 1)
    taps[lags + delay * one.down] = weights
    np.testing.assert_allclose(one(samples, 500), upfirdn(taps, samples, one.up, one.down)[delay:][:500], atol=1e-12)
    matrix = np.array([one(impulse, 700) for impulse in np.eye(one.n_inputs(700))[: rate // 12]])
    assert np.abs(matrix).sum(axis=0).max() == pytest.approx(one.spread)


@pytest.mark.parametrize("rate", RATES)
def test_the_region_holds_the_features_of_noisy_files_and_nearly_fills_up(rate):
    network, rng, epsilon = spectrogram_network(784, 38, 4, 2, 0), np.random.default_rng(0), 0.005
    model, length = lipjax.AudioModel(network, Classes((0, 1), ("a", "b"))), resampler(rate, 8000).n_inputs(784)
    clip = 0.01 * sounds.tone(900, 1, rate)[:length, None] * [1, 0.5]
    clip[2, 0] = 1  # A click, of which mixing and resampling leave a part.
    claims = Threat(epsilon=epsilon).claims(model.network, [as_clip((clip, rate), 0)])
    region = tiered(lambda clips, noise: network.region(clips, noise, "waveform"))(claims.centres.T, claims.noise)
    centre, slack, up, down, swing = (part[0, 0, ..., 0] for part in region.ball)
    noises = [np.sign(sounds.tone(f, 1, rate, p)[:length]) for f in range(0, 3000, 150) for p in (0.01, 1.6, 3.15)]
    noises += list(rng.choice([-1.0, 1.0], (10, length)))
    heard = model.encode([(clip + epsilon * noise[:, None], rate) for noise in noises]).astype(float)
    gains = np.abs(claims.heard.samples).max() / np.abs(heard).max(axis=1, keepdims=True)
    assert np.abs(heard - claims.heard.samples).max() <= claims.noise.radius[0] * np.abs(claims.heard.samples).max()
    swung = (np.log(gains) / -np.log1p(-claims.noise.radius[0] - 1e-6))[..., None] * swing
    moved = sounds.librosa_features(network.front, network.normalised(heard)) - centre - swung
    spent = np.maximum(np.abs(moved) - slack, 0) / (np.where(moved > 0, up, down) + 1e-30)
    assert 0.7 < np.linalg.norm(spent, axis=1).max() <= 1


@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (44100, 2)])
def test_a_linear_network_turns_where_the_filter_says(rate, channels, tmp_path):
    net = networks.Net([1, 64])
    net.MatMul(net.x, np.outer(np.eye(64)[41], [1, -1]))
    model, one = lipjax.import_onnx(net.save(tmp_path), 8000, normalise=False), resampler(rate, 8000)
    clip = np.full((one.n_inputs(64), channels), 0.1)
    clip[0, 0] = 1
    turning = 0.1 / np.abs(one.taps(np.array([41]))[1]).sum()
    below, above = (lipjax.certify(model, [(clip, rate)], epsilon=e) for e in (0.099 / one.spread, 1.01 * turning))
    assert (below.verdict[0], above.verdict[0], above.sample_rate[0]) == ("certified", "falsified", rate)
    assert np.abs(above.witness[0].reshape(clip.shape) - clip).max() <= 1.01 * turning
    assert model.predict([(above.witness[0], rate)])[0] == 1


def test_a_peak_that_the_model_does_not_hear_still_sets_the_noise(request):
    spectrogram = str(request.config.rootpath / "tests/stored/spectrogram")
    word = np.hanning(3200) * sounds.tone(300, 0.2, 16000)
    Path("clips").mkdir()
    soundfile.write("clips/plain.wav", np.c_[word, word] / 2, 16000)
    soundfile.write("clips/whistle.wav", 0.003 * word + np.hanning(3200) * sounds.tone(7000, 0.2, 16000) / 2, 16000)
    soundfile.write("clips/opposite.wav", np.c_[word, -word] / 2, 16000, "FLOAT")
    soundfile.write("clips/zeros.wav", 0 * word, 16000)
    assert run(["attack", spectrogram, "clips", "--epsilon=0.005", "--out=clips/out.jsonl"]) == 0
    rows = {row["file"]: row for row in map(json.loads, Path("clips/out.jsonl").read_text().splitlines())}
    verdicts = {
        "opposite.wav": "falsified",
        "plain.wav": "certified",
        "whistle.wav": "falsified",
        "zeros.wav": "unknown",
    }
    assert {name: row["verdict"] for name, row in rows.items()} == verdicts
    assert "channels cancel" in rows["opposite.wav"]["reason"]
    assert "silent" in rows["zeros.wav"]["reason"]
    witness, rate = soundfile.read(rows["opposite.wav"]["witness"])
    assert (witness.shape[1], rate) == (2, 16000)
    assert len(lipjax.load(spectrogram).predict("clips")) == 4  # The witnesses lie inside, and are no class.
    assert run(["attack", spectrogram, "clips", "--epsilon=0.005", "--witnesses=clips"]) == 1
    assert run(["export", spectrogram, "clips/zeros.wav", "--epsilon=0.005", "--out=exported"]) == 1


def test_a_flac_file_without_a_length_is_read_to_its_end(stored):
    soundfile.write("whole.flac", sounds.tone(300, 0.2) / 2, 8000)
    content = bytearray(Path("whole.flac").read_bytes())
    content[22:26] = bytes(4)
    Path("piped.flac").write_bytes(content)
    heard = hear([as_clip(name, 0) for name in ("whole.flac", "piped.flac")], stored.sample_rate, stored.length)
    assert heard.own_length.tolist() == [1600, 1600]
    np.testing.assert_array_equal(*heard.samples)


def test_the_time_limit_stops_the_bounds_too(tmp_path):
    net = networks.Net([1, 4000, 1])
    spectrum = net.STFT(net.x, np.int64(40), np.hanning(200), np.int64(200))
    bands = net.Log(
        net.Add(net.MatMul(net.Pow(net.ReduceL2(spectrum, [-1], keepdims=0), 2.0), np.ones((101, 40))), 1.0)
    )
    net.dense(net.Relu(net.dense(net.Flatten(bands), 96 * 40, 20)), 20, 2)
    onnx.save(net.model(), "net.onnx", save_as_external_data=True)
    model, clip = lipjax.import_onnx("net.onnx", 8000), sounds.tone(300, 0.5)
    start = time.process_time()
    result = lipjax.certify(model, [clip], epsilon=0.002, timeout=0.5, delta=0.3, find_epsilon=True)
    assert result.reason == ["the time ran out"]
    assert time.process_time() - start < 30  # CROWN alone needs minutes.
