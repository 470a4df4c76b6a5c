"""The front end against librosa, and its region against float64 features of the worst noise that we can find."""

import jax
import numpy as np
import pytest

from lipjax.audio.architectures import range_for, spectrogram_network, waveform_network
from lipjax.audio.network import Noise
from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds.crown import enclose_with_forms, least_values
from lipjax.verifier.bounds.intervals import enclose
from lipjax.verifier.bounds.regions import Ball, Region
from lipjax.verifier.graph import Builder
from lipjax.verifier.operators.activations import Relu
from lipjax.verifier.operators.convolution import Conv
from lipjax.verifier.operators.windows import Window
from tests import sounds

LENGTH = 784
RNG = np.random.default_rng(0)
CLIPS = {
    "silence with one click": np.eye(LENGTH)[0],
    "full-scale noise": RNG.choice([-1.0, 1.0], LENGTH),
    "a tone on a bin": sounds.tone(1000)[:LENGTH],
    "a tone between bins": sounds.tone(2015)[:LENGTH],
    "a faint tone after a click": np.maximum(np.eye(LENGTH)[0], 0.02 * sounds.tone(1500)[:LENGTH]),
    "a constant": np.ones(LENGTH),
}
region_of = tiered(lambda network, clip, radius: network.region(clip[:, None], Noise(radius[None], 1), "waveform"))


def neighbours(clip, epsilon):
    """Square waves push one band the furthest. Others change the peak as far as they can."""
    noises = [
        np.sign(sounds.tone(f, phase=p)[:LENGTH]) for f in [*range(0, 4001, 125), 2015] for p in (0.01, 1.6, 3.15)
    ]
    noises += [np.sign(clip), -np.sign(clip), clip, -clip, *RNG.choice([-1.0, 1.0], (20, LENGTH))]
    noises += [np.where(np.abs(clip) > 1 - 2 * epsilon, -np.sign(clip), noise) for noise in noises]
    near = clip + epsilon * np.array(noises)
    gains = 1 / np.abs(near).max(axis=1, keepdims=True)
    return near * gains, gains


def test_the_features_are_librosas():
    import librosa

    front, clip = spectrogram_network(8000, 80, 4, 2, 0).front, sounds.word(RNG, 700)
    clip = np.pad(clip, (0, 8000 - len(clip)))
    how = {"n_fft": front.frame, "hop_length": front.hop, "n_mels": front.bands, "htk": True, "norm": None}
    power = librosa.feature.melspectrogram(y=clip, sr=8000, center=False, **how)
    ours = np.reshape(front.graph(clip[None]), power.shape)
    np.testing.assert_allclose(ours, np.log1p(power / front.floor) / np.log1p(1e8), atol=2e-5)
    np.testing.assert_allclose(ours, sounds.librosa_features(front, clip), atol=2e-5)
    assert front.graph(np.sign(sounds.tone(2000, 1, phase=0.8))[None]).max() <= 1


@pytest.mark.parametrize("name", CLIPS)
@pytest.mark.parametrize(("epsilon", "range_db"), [(0, 80), (0.005, range_for(0.005)), (0.005, 80), (0.1, 20)])
def test_the_region_holds_the_features_of_every_neighbour(name, epsilon, range_db):
    network, clip = spectrogram_network(LENGTH, range_db, 4, 2, 0), np.float32(CLIPS[name] / np.abs(CLIPS[name]).max())
    centre, slack, up, down, swing = (part[0, 0, ..., 0] for part in region_of(network, clip, np.float32(epsilon)).ball)
    near, gains = neighbours(clip.astype(float), epsilon)
    swung = (np.log(gains) / -np.log1p(-epsilon - 1e-5))[..., None] * swing
    exact = sounds.librosa_features(network.front, near)
    computed = tiered(lambda graph, rows: graph(rows))(network.front.graph, near).reshape(exact.shape)
    for moved in (exact - centre - swung, computed - centre - swung):
        spent = np.maximum(np.abs(moved) - slack, 0) / (np.where(moved > 0, up, down) + 1e-30)
        lengths = np.linalg.norm(spent, axis=1)
        assert lengths.max() <= 1
    if name == "a faint tone after a click" and range_db < 80:
        assert lengths.max() > 0.7


def test_the_gain_alone_moves_the_features_along_the_swing():
    network, clip = spectrogram_network(LENGTH, 80, 4, 2, 0), np.float32(sounds.tone(1000)[:LENGTH] / 2)
    ball = tiered(lambda c: network.front.region(c[:, None], *np.float32([[0], [0], [1.02]])))(clip).ball
    moved = sounds.librosa_features(network.front, 1.02 * clip.astype(float)) - ball.centre[0, 0, ..., 0]
    assert (np.abs(moved - ball.swing[0, 0, ..., 0]) <= ball.slack[0, 0, ..., 0]).all()
    assert moved.max() == pytest.approx(ball.swing.max(), rel=0.01)


@pytest.mark.parametrize("name", CLIPS)
def test_the_waveform_box_holds_every_normalised_neighbour(name):
    clip = np.float32(CLIPS[name] / np.abs(CLIPS[name]).max())
    lower, upper, _ = region_of(waveform_network(LENGTH, 3, 2, 0), clip, np.float32(0.05))
    near, _ = neighbours(clip.astype(float), 0.05)
    assert (lower.ravel() <= near).all()
    assert (near <= upper.ravel()).all()
    assert min((upper.ravel() - near).min(), (near - lower.ravel()).min()) < 2e-3


@pytest.mark.parametrize(
    "window", [Window.plain((6, 3), (1, 2), (0, 1)), Window((2, 2), (1, 1), (2, 3), (1, 0), (0, 2))]
)
def test_bounds_over_a_ball_are_the_float64_optimum_of_a_linear_network(window):
    rng, builder = np.random.default_rng(1), Builder((1, 2, 6, 30))
    first = builder.add(Conv(window), builder.last, weight=rng.normal(size=(3, 2, *window.kernel)))
    # The bias keeps the ReLU linear, and the second layer is bounded through patches.
    active = builder.add(
        Relu(),
        builder.add(
            Conv(Window.plain((1, 1))), first, weight=np.eye(3)[..., None, None], bias=np.full((1, 3, 1, 1), 50.0)
        ),
    )
    second = builder.add(Conv(Window.plain((1, 2))), active, weight=rng.normal(size=(2, 3, 1, 2)))
    ball = Ball(
        *np.float32(rng.random((5, 1, 2, 6, 30, 1))) * np.float32([1, 0.05, 1, 0.3, 0.2]).reshape(5, 1, 1, 1, 1, 1)
    )
    for output in (first, second):
        graph = builder.finish(output)
        matrix = np.asarray(jax.jacobian(graph)(ball.centre.reshape(1, -1)), float).reshape(-1, 12, 30)
        slack, up, down, swing = (np.asarray(part, float).reshape(12, 30) for part in ball[1:])
        loss = (np.abs(matrix) * slack).sum(axis=(1, 2)) + np.abs((matrix * swing).sum(axis=(1, 2)))
        loss += np.linalg.norm(matrix * np.where(matrix > 0, down, up), axis=1).sum(axis=1)
        least = np.asarray(graph(ball.centre.reshape(1, -1)))[0] - loss

        @tiered
        def bounds(graph, region):
            rows = np.eye(graph.n_outputs, dtype=np.float32)[..., None]
            worst = region.least_point(np.float32(matrix[0]).reshape(region.lower.shape))  # noqa: B023
            backward = least_values(graph, enclose(graph, region), rows, 0 * rows[0])
            return enclose_with_forms(graph, region, None)[0][-1].lower.ravel(), backward.ravel(), graph.run(worst)[0]

        *found, attained = bounds(graph, Region.around(ball))
        assert attained == pytest.approx(least[0], abs=1e-3)
        for lower in found:
            assert (lower <= least).all()
            assert (lower >= least - 0.02).all()


def test_noise_along_a_broadband_clip_nearly_spends_the_budget():
    # Any signs have the same energy, and noise that is a multiple of the clip moves every band straight outwards.
    front, clip = spectrogram_network(LENGTH, 80, 4, 2, 0).front, CLIPS["full-scale noise"]
    sizes = np.float32([[0.02], [0.02], [1]])
    ball = tiered(lambda c: front.region(c[:, None], *sizes))(np.float32(clip)).ball
    centre, slack, up, _, _ = (part[0, 0, ..., 0] for part in ball)
    spent = (sounds.librosa_features(front, 1.02 * clip) - centre - slack) / up
    assert 0.92 < np.linalg.norm(spent, axis=0).max() <= 1
