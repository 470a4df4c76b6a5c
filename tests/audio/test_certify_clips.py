import csv
import json

import numpy as np
import onnx
import pytest
import soundfile

import lipjax
from lipjax.audio.certificates import Threat
from lipjax.audio.decide import Clock, Decision
from lipjax.cli import options
from lipjax.cli.main import run
from lipjax.data.clips import as_clip
from tests import networks, sounds


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)


def rows_of(name):
    with open(name) as file:  # noqa: PTH123
        return [json.loads(line) for line in file]


def blends(count):
    """From one word to another, so that some lie at every distance from the boundary."""
    return [
        np.hanning(1600) * (s * sounds.tone(300, 0.2) + (1 - s) * sounds.tone(2600, 0.2))
        for s in np.linspace(0, 1, count)
    ]


def test_verdicts_agree_with_the_forward_pass(stored):
    clips, epsilon, rng = blends(24), 0.02, np.random.default_rng(0)
    result = lipjax.certify(stored, clips, epsilon=epsilon, timeout=1)
    assert {"certified", "falsified"} <= set(result.verdict)
    for clip, prediction, verdict, witness in zip(
        clips, result.prediction, result.verdict, result.witness, strict=True
    ):
        radius = epsilon * np.abs(clip).max()
        assert (witness is not None) == (verdict == "falsified")
        if verdict == "falsified":
            assert np.abs(witness - np.pad(clip, (0, len(witness) - len(clip)))).max() <= radius
            assert stored.predict([witness])[0] != prediction
        elif verdict == "certified":
            noises = [np.sign(sounds.tone(f, 0.2, phase=p)) for f in (300, 1100, 2600) for p in (0.1, 3.2)]
            near = clip + radius * np.array([*noises, *rng.choice([-1, 1], (4, len(clip)))])
            assert (stored.predict(near) == prediction).all()


def test_the_largest_certified_epsilon_is_below_every_witness_and_near_one(stored):
    clips = blends(5)
    largest = lipjax.certify(stored, clips, method="crown", epsilon=0, find_epsilon=True).largest_epsilon
    broken = []
    for clip, epsilon in zip(clips, largest, strict=True):
        # With no bounds to spare it, the attack runs on a clip that is certified.
        assert Decision(
            Threat(epsilon=epsilon).claims(stored.network, [as_clip(clip, 0)]), Clock(1, 60)
        ).attack().witnesses == [None]
        broken.append(lipjax.attack(stored, [clip], epsilon=min(3 * epsilon, 0.5)).verdict[0] == "falsified")
    assert sum(broken) >= 2


def test_delta_turns_between_what_is_reached_and_what_is_bounded(stored):
    clips = blends(5)[1:3]
    assert set(lipjax.certify(stored, clips, epsilon=0.002, delta=50).verdict) == {"certified"}
    result = lipjax.certify(stored, clips, epsilon=0.02, delta=1e-3)
    assert set(result.verdict) == {"falsified"}
    assert (np.abs(stored.logits(result.witness) - stored.logits(clips)).max(axis=1) > 1e-3).all()


def test_silence_loudness_and_length_are_taken_as_they_come(stored):
    word = blends(2)[0]
    late_bang = np.concatenate([word, np.zeros(2000), [100.0]])
    result = lipjax.certify(stored, [np.zeros(10), np.zeros(0), word, word * 2.0**-90, late_bang], epsilon=0.005)
    assert result.verdict[:4].tolist() == ["unknown"] * 2 + ["certified"] * 2
    assert result.reason[:4] == ["the box has radius 0, since the clip is silent"] * 2 + [None] * 2
    assert result.margin[2] == result.margin[3] == result.margin[4]
    # Epsilon is a share of the whole clip's peak, heard or not.
    assert (result.verdict[4], result.cut.tolist()) == ("falsified", [False] * 4 + [True])
    assert len(lipjax.certify(stored, [], epsilon=0.005)) == 0


@pytest.mark.parametrize("objective", ["plain", "pgd", "ibp"])
def test_each_objective_learns(objective, words, few_words, quick):
    model = lipjax.train(words, objective=objective, epsilon=0.02, domain="features", **quick)
    result = lipjax.certify(model, few_words, epsilon=0.002, domain="features", method="crown")
    assert result.prediction.tolist() == [0, 0, 1, 1, 2, 2]
    assert set(result.verdict) == {"certified"}


def test_train_certify_attack_and_export(words, few_words, quick, capsys, tmp_path):
    tuning = [f"--{name.replace('_', '-')}={value}" for name, value in (quick | {"validation": 0.2}).items()]
    assert run(["train", str(words), "--out", "model", "--epsilon", "0.01", *tuning]) == 0
    assert "validation rows" in capsys.readouterr().out
    data = ["model", str(few_words)]
    assert run(["certify", *data, "--epsilon", "0.01", "--out", "out.jsonl", "--require", "0.01:100%"]) == 0
    assert "across peak normalisation and the mel front end" in capsys.readouterr().out
    row = rows_of("out.jsonl")[0]
    assert [row[name] for name in ("file", "prediction", "label", "verdict", "cut")] == [
        "high/0.wav",
        "high",
        "high",
        "certified",
        False,
    ]

    assert run(["attack", *data, "--epsilon", "0.4", "--out", "broken.jsonl"]) == 0
    broken = [row for row in rows_of("broken.jsonl") if row["witness"]]
    assert broken
    for row in broken:
        assert soundfile.info(row["witness"]).subtype == "FLOAT"
        assert run(["predict", "model", row["witness"], "--out", "one.jsonl"]) == 0
        assert rows_of("one.jsonl")[0]["prediction"] != row["prediction"]

    for epsilon, verdict in (("0.01", "unsat"), ("0.5", "sat")):
        assert run(["export", *data, "--epsilon", epsilon, "--domain", "features", "--out", verdict]) == 0
        assert {result.verdict for _, result in lipjax.verify_instances(f"{verdict}/instances.csv")} == {verdict}
    assert run(["export", *data, "--epsilon", "0.01", "--out", "sat"]) == 1


def test_the_exported_network_is_the_model_in_portable_operators(stored, few_words, tmp_path):
    listing = lipjax.export(stored, few_words, "exported", epsilon=0.001, delta=0.5)
    network = onnx.load(tmp_path / "exported/network.onnx")
    assert {node.op_type for node in network.graph.node} <= {
        "Conv",
        "Relu",
        "Gemm",
        "Reshape",
        "Mul",
        "Add",
        "Log",
        "Pow",
    }
    assert all(
        len(a.ints) == 2 and len(set(a.ints)) == 1
        for node in network.graph.node
        for a in node.attribute
        if a.name == "strides"
    )
    clips = stored.encode(few_words)
    normalised = clips / np.abs(clips).max(axis=1, keepdims=True)
    logits = stored.logits(few_words)
    np.testing.assert_allclose(networks.run(network, normalised), logits, atol=1e-3)
    for (_, name, _), clip, own in zip(csv.reader(listing.read_text().splitlines()), normalised, logits, strict=True):
        unsafe = lipjax.verifier.read_vnnlib(listing.parent / name)
        lower, upper, _ = unsafe.cases[0]
        assert (upper - lower).max() < 0.0041
        # Lowering the peak alone raises all other samples.
        for near in (clip + 0.001 * np.sign(clip) * np.where(np.abs(clip) > 0.99, side, -side) for side in (-1, 1)):
            assert (np.clip(near / np.abs(near).max(), lower, upper) == near / np.abs(near).max()).all()
        assert [unsafe.is_violated_by(clip, own + [0, move, 0]) for move in (-0.51, -0.49, 0.49, 0.51)] == [1, 0, 0, 1]  # noqa: RUF005


@pytest.mark.parametrize("normalise", ["--normalise", "--no-normalise"])
def test_a_users_own_network_turns_where_float64_says(normalise, tmp_path):
    net = networks.Net(["batch", 1, 8])
    pooled = net.MaxPool(net.Conv(net.x, [[[1.0]]]), kernel_shape=[4], strides=[4])
    net.Flatten(pooled)
    soundfile.write("clip.wav", [0.5, 0, 0, 0, 0, 0.4, 0, 0], 16000, "FLOAT")
    for epsilon, verdict in ((0.099 if normalise == "--no-normalise" else 0.04, "certified"), (0.101, "falsified")):
        assert (
            run(["certify", str(net.save(tmp_path)), "clip.wav", f"--epsilon={epsilon}", normalise, "--out=o.jsonl"])
            == 0
        )
        assert rows_of("o.jsonl")[0]["verdict"] == verdict


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs epsilon"),
        (["--epsilon", "nan"], "epsilon must be"),
        (["--epsilon", "0.1", "--max-k", "2"], "no option max_k"),
        (["--epsilon", "0.1", "--method", "exact"], "unknown method"),
        (["--epsilon", "0.1", "--domain", "features"], "only a spectrogram"),
        (["--epsilon", "0.1", "--require", "2:0.5"], "K must be"),
    ],
)
def test_a_mistake_is_named(arguments, message, few_words, capsys, request):
    assert run(["certify", str(request.config.rootpath / "tests/stored/waveform"), str(few_words), *arguments]) == 1
    assert message in capsys.readouterr().err
