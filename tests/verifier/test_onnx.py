import gzip

import jax
import numpy as np
import onnx
import pytest

from lipjax import LipjaxError, verifier
from lipjax.verifier.onnx_files import to_graph
from tests import networks
from tests.networks import Net
from tests.verifier.cases import CASES, build


@pytest.mark.parametrize("name", CASES)
def test_reading_and_writing_agree_with_onnxruntime(name):
    model = build(name).model()
    graph = to_graph(model)
    rows = np.random.default_rng(0).normal(size=(4, graph.n_inputs)).astype(np.float32)
    expected = networks.run(model, rows)
    np.testing.assert_allclose(jax.jit(verifier.Graph.__call__)(graph, rows), expected, rtol=1e-4, atol=1e-5)
    written = verifier.to_onnx(graph)
    onnx.checker.check_model(written, full_check=True)
    np.testing.assert_allclose(networks.run(written, rows), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("options", [{"dtype": np.float64}, {"opset": 9}])
def test_float64_old_opsets_gzip_and_weights_listed_as_inputs(options, tmp_path):
    model = build("gemm-options", **options).model(weights_as_inputs=True)
    (tmp_path / "net.onnx.gz").write_bytes(gzip.compress(model.SerializeToString()))
    rows = np.random.default_rng(0).normal(size=(2, 6))
    np.testing.assert_allclose(verifier.read_onnx(tmp_path / "net.onnx.gz")(rows), networks.run(model, rows), atol=1e-5)


def test_every_shared_network_agrees_with_onnxruntime(shared):
    folders = [shared / "instances" / name for name in ("vnncomp2021", "speech", "operators")]
    paths = [path for folder in folders for path in sorted(folder.rglob("*.onnx*")) if "ACASXU" not in path.name]
    assert len(paths) > 30
    for path in paths:
        graph, content = verifier.read_onnx(path), path.read_bytes()
        model = onnx.load_from_string(gzip.decompress(content) if path.suffix == ".gz" else content)
        rows = np.random.default_rng(0).random((2, graph.n_inputs), np.float32)
        outputs = jax.jit(verifier.Graph.__call__)(graph, rows)
        np.testing.assert_allclose(outputs, networks.run(model, rows), rtol=1e-3, atol=1e-3, err_msg=path.name)


def test_the_weights_are_a_pytree_with_true_gradients():
    graph = to_graph(build("residual").model())
    rows = np.random.default_rng(0).normal(size=(3, 64))

    @jax.jit
    def loss(graph):
        return (graph(rows) ** 2).mean() + verifier.interval_bounds(graph, rows - 0.1, rows + 0.1)[1].mean()

    slopes = jax.jit(jax.grad(loss))(graph)
    ahead, behind = (loss(jax.tree.map(lambda w, s, h=h: w + h * s, graph, slopes)) for h in (1e-3, -1e-3))
    assert (ahead - behind) / 2e-3 == pytest.approx(sum(float((s**2).sum()) for s in jax.tree.leaves(slopes)), rel=0.02)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda n: n.Tan(n.Hardmax(n.x)), "these operators are not supported: Hardmax, Tan"),
        (lambda n: n.Relu(n.x, novel=1), "Relu node 'node0': the attribute novel is not supported"),
        (lambda n: n.Relu(n.x, domain="com.example"), "domain 'com.example'"),
        (lambda n: n.Pow(n.x, n.x), "must be a constant"),
        (lambda n: n.Cast(n.x, to=10), "a cast to float16 is not supported"),
        (lambda n: n.Conv(n.x, n.normal(2, 3, 2)), "does not fit"),
        (lambda n: n.MaxPool(n.x, kernel_shape=[9]), "does not fit"),
        (lambda n: n.Relu(n.MaxPool(n.x, kernel_shape=[2], outputs=2)[1]), "an output that is not supported"),
        (lambda n: n.Reshape(n.x, [5, 5]), "Reshape node 'node0': it is malformed"),
        (lambda n: n.Add(n.x, np.nan), "NaN or infinity"),
        (lambda n: n.Add(n.x, n.RandomNormal(shape=[1])), "on constants"),
        (lambda n: n.Relu([1.0]), "does not depend on its input"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(make, message, tmp_path):
    net = Net([1, 2, 4])
    make(net)
    with pytest.raises(LipjaxError, match=f"net.onnx: .*{message}"):
        verifier.read_onnx(net.save(tmp_path))


def test_weights_in_other_files_are_read_only_from_the_networks_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    rows, options = np.ones((1, 2)), {"save_as_external_data": True, "size_threshold": 0, "location": "w.data"}
    onnx.save(networks.mlp([2, 2]).model(), folder / "net.onnx", **options)
    expected = networks.run(networks.mlp([2, 2]).model(), rows)
    np.testing.assert_allclose(verifier.read_onnx(folder / "net.onnx")(rows), expected, atol=1e-6)
    (folder / "w.data").rename(tmp_path / "w.data")
    (folder / "w.data").symlink_to(tmp_path / "w.data")
    for location in ("w.data", "../w.data", str(tmp_path / "w.data"), "missing"):
        model = onnx.load(folder / "net.onnx", load_external_data=False)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        (folder / "other.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(LipjaxError, match="not a file in its folder"):
            verifier.read_onnx(folder / "other.onnx")
