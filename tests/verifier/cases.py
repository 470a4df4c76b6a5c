"""One small network for each thing that an ONNX reader can get wrong. Each entry is (input shape, builder)."""

import numpy as np

from tests.networks import Net

IMAGE, SOUND = [1, 2, 7, 6], [1, 2, 23]


def conv(net, tensor, *shape, **attributes):
    return net.Conv(tensor, net.normal(*shape), net.normal(shape[0]), **attributes)


def mel(net):
    spectrum = net.STFT(net.x, np.int64(5), np.hanning(18)[1:-1], np.int64(16))
    power = net.ReduceSum(net.Mul(spectrum, spectrum), [-1], keepdims=0)
    return net.Log(net.Add(net.MatMul(net.Sqrt(net.Add(power, 0.1)), np.abs(net.normal(9, 4))), 1e-3))


def residual(net):
    start = net.Relu(conv(net, net.x, 3, 1, 3, pads=[1, 1]))
    branch = conv(net, net.Relu(conv(net, start, 3, 3, 3, pads=[2, 0], strides=[2])), 3, 3, 3, pads=[1, 1])
    return net.Relu(net.Add(branch, conv(net, start, 3, 3, 1, strides=[2])))


def flatten_as_torch_exports_it(net):
    batch = net.Unsqueeze(net.Gather(net.Shape(net.x), np.int64(0)), [0])
    return net.Reshape(net.x, net.Concat(batch, net.Constant(value_ints=[-1]), axis=0))


POOL = {"kernel_shape": [3, 2], "strides": [2, 3]}
CASES = {
    "conv1d": (SOUND, lambda n: conv(n, n.x, 3, 2, 4, strides=[3], pads=[2, 1])),
    "conv-axes-differ": (IMAGE, lambda n: conv(n, n.x, 3, 2, 3, 2, strides=[3, 1], pads=[1, 0, 0, 2])),
    "conv-groups-dilation": (IMAGE, lambda n: conv(n, n.x, 4, 1, 2, 3, group=2, dilations=[3, 2], strides=[2, 1])),
    "conv-same-upper": (IMAGE, lambda n: conv(n, n.x, 2, 2, 4, 3, auto_pad="SAME_UPPER", strides=[2, 2])),
    "conv-same-lower": (IMAGE, lambda n: conv(n, n.x, 2, 2, 4, 3, auto_pad="SAME_LOWER", strides=[2, 2])),
    "conv-batch-of-two": ([2, 2, 9], lambda n: n.Conv(n.x, n.normal(3, 2, 2), auto_pad="VALID")),
    "mean1d": (SOUND, lambda n: n.AveragePool(n.x, kernel_shape=[4], strides=[3])),
    "mean-without-pad": (IMAGE, lambda n: n.AveragePool(n.x, pads=[1, 1, 2, 0], **POOL)),
    "mean-with-pad": (IMAGE, lambda n: n.AveragePool(n.x, pads=[1, 1, 2, 0], count_include_pad=1, **POOL)),
    "mean-ceil": (IMAGE, lambda n: n.AveragePool(n.x, pads=[1, 1, 0, 0], ceil_mode=1, **POOL)),
    "mean-ceil-with-pad": (
        IMAGE,
        lambda n: n.AveragePool(n.x, pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1, **POOL),
    ),
    "max1d": (SOUND, lambda n: n.MaxPool(n.Relu(n.x), kernel_shape=[5], strides=[4])),
    "max-negative-padded": (IMAGE, lambda n: n.MaxPool(n.Sub(n.x, 9.0), pads=[1, 1, 2, 0], **POOL)),
    "max-ceil": (IMAGE, lambda n: n.MaxPool(n.x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1)),
    "max-overlap-dilated": (IMAGE, lambda n: n.MaxPool(n.x, kernel_shape=[2, 2], dilations=[2, 1])),
    "global-pools": (IMAGE, lambda n: n.Sub(n.GlobalMaxPool(n.x), n.GlobalAveragePool(n.x))),
    "gemm-options": ([3, 2], lambda n: n.Gemm(n.x, n.normal(3, 4), n.normal(4), transA=1, alpha=0.5, beta=-2.0)),
    "gemm-input-second": ([3, 2], lambda n: n.Gemm(n.normal(4, 2), n.x, n.normal(4, 1), transB=1)),
    "matmul-vector": ([5], lambda n: n.MatMul(n.normal(3, 4), n.MatMul(n.x, n.normal(5, 4)))),
    "matmul-stack": (IMAGE, lambda n: n.MatMul(n.MatMul(n.normal(3, 7), n.x), n.normal(6))),
    "named-batch": (["N", 2, 3], lambda n: n.dense(n.Identity(flatten_as_torch_exports_it(n)), 6, 2)),
    "identity-weight": ([1, 3], lambda n: n.MatMul(n.x, n.Identity(n.normal(3, 2)))),
    "arithmetic": (SOUND, lambda n: n.Div(n.Sub(n.normal(2, 1), n.Mul(n.normal(23), n.Neg(n.x))), [[3.0], [-2.0]])),
    "broadcast-sum": ([1, 3, 1], lambda n: n.Sum(n.x, n.Transpose(n.x, perm=[0, 2, 1]), n.normal(2, 1, 1))),
    "batch-norm": (IMAGE, lambda n: n.BatchNormalization(n.x, [2.0, -1], [0.5, 1], [3.0, -1], [4, 0.01], epsilon=0.1)),
    "smooth": ([1, 5], lambda n: n.Tanh(n.dense(n.Sigmoid(n.Mul(n.dense(n.x, 5, 5), 6.0)), 5, 4))),
    "piecewise": ([1, 9], lambda n: n.Abs(n.Min(n.LeakyRelu(n.Clip(n.x, -0.5, 0.7), alpha=0.2), 0.4))),
    "far-limits": ([1, 4], lambda n: n.Clip(n.x, -1e30, 3.4e38)),
    "length": (IMAGE, lambda n: n.ReduceL2(n.Add(n.x, 3.0), [-1], keepdims=0)),
    "folded-weights": (
        [1, 3],
        lambda n: n.Add(n.MatMul(n.x, n.MatMul(n.normal(3, 5), n.normal(5, 2))), n.Exp([0.3, 1])),
    ),
    "slice": (IMAGE, lambda n: n.Slice(n.x, [-2, 1], [-99, 99], [2, -1], [-2, 3])),
    "gather-split-concat": (
        IMAGE,
        lambda n: n.Concat(
            *n.Split(n.Gather(n.x, [0, -1, 0], axis=2), outputs=2, axis=1, num_outputs=2)[::-1],
            n.normal(1, 1, 3, 2),
            axis=-1,
        ),
    ),
    "pad-value-and-crop": (IMAGE, lambda n: n.Pad(n.x, [0, 0, 2, -1, 0, 1, 0, 3], 1.5)),
    "pad-reflect": (SOUND, lambda n: n.Pad(n.x, [0, 0, 3, 0, 0, 2], mode="reflect")),
    "reshaping": (IMAGE, lambda n: n.Flatten(n.Transpose(n.Squeeze(n.Reshape(n.x, [0, -1, 3, 2]), [0])), axis=-1)),
    "mean-of-axes": (IMAGE, lambda n: n.ReduceMean(n.Pow(n.x, 2.0), [1, -1], keepdims=0)),
    "mel": ([1, 40, 1], mel),
    "residual": ([1, 1, 64], residual),
}


def halves(net):
    return net.Split(net.x, outputs=2, axis=-1, num_outputs=2)


def recurrent(net, kind, gates, **attributes):
    ways = 1 + (attributes.get("direction") == "bidirectional")
    weights = net.normal(ways, gates * 2, 3) * 3, net.normal(ways, gates * 2, 2) * 3, net.normal(ways, gates * 4)
    return getattr(net, kind)(net.x, *weights, hidden_size=2, **attributes)


def attention(net):
    query, key, value = (net.MatMul(net.x, net.normal(4, 4)) for _ in range(3))
    return net.Attention(query, key, value, is_causal=1)


def requantised(net):
    return net.DequantizeLinear(net.QuantizeLinear(net.x, 0.01, np.uint8(99)), 0.01, np.uint8(99))


def of_one(*names):
    return lambda net: net.Concat(*(getattr(net, name)(net.Mul(net.x, 2.0)) for name in names), axis=1)


# Operators beyond the affine ones and ReLU.
BENT = {
    "product": ([1, 4], lambda n: n.Mul(*halves(n))),
    "quotient": ([1, 2], lambda n: n.Div(n.x, n.Add(n.dense(n.x, 2, 2), 5.0))),
    "matrix-product": ([2, 4], lambda n: n.MatMul(*halves(n))),
    "max-and-min": ([1, 4], lambda n: n.Sub(n.Max(*(both := halves(n))), n.Mul(n.Min(*both), 0.5))),
    "softmax": ([2, 3], lambda n: n.Softmax(n.Mul(n.x, 3.0))),
    "log-softmax": ([3, 2], lambda n: n.LogSoftmax(n.x, axis=0)),
    "layer-norm": ([1, 4], lambda n: n.LayerNormalization(n.Add(n.x, [3.0, -3, 1, 0]), n.normal(4), n.normal(4))),
    "attention": ([1, 1, 3, 4], attention),
    "curves": ([1, 2], of_one("Exp", "Erf", "Elu", "Softplus")),
    "waves": ([1, 2], of_one("Sin", "Cos")),
    "gates": (
        [1, 2],
        lambda n: n.Concat(n.Gelu(n.x), n.Gelu(n.x, approximate="tanh"), n.Mul(n.x, n.Sigmoid(n.x)), axis=1),
    ),
    "powers": ([1, 2], lambda n: n.Add(n.Pow(n.x, 3.0), n.Pow(n.Add(n.x, 3.0), -1.5))),
    "stairs": ([1, 2], of_one("Sign", "Floor")),
    "conv-transpose": ([1, 2, 3], lambda n: n.ConvTranspose(n.x, n.normal(2, 2, 3), strides=[2], pads=[1, 0])),
    "resize": ([1, 1, 2, 3], lambda n: n.Resize(n.Resize(n.x, "", [1, 1, 2.0, 1]), "", [1, 1, 1, 2.0], mode="linear")),
    "reduce-max": ([2, 3], lambda n: n.ReduceMax(n.x, [0])),
    "lstm": ([2, 1, 3], lambda n: recurrent(n, "LSTM", 4)),
    "gru": ([2, 1, 3], lambda n: recurrent(n, "GRU", 3, direction="reverse", linear_before_reset=1)),
    "quantised": ([1, 2], requantised),
    "choice": ([1, 4], lambda n: n.Where(n.Less(*(both := halves(n))), *both)),
}


def build(name, **options):
    shape, make = (CASES | BENT)[name]
    net = Net(shape, **({"opset": 23} if name in BENT else {}) | options)
    make(net)
    return net
