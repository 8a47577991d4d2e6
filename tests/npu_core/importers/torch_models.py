"""Exports small PyTorch models in every way that users do. It runs in .tools/torch, and is given a folder.

For each model it writes NAME.npz, with PyTorch's inputs and outputs, and NAME.pt2, NAME.core.pt2 (decomposed),
NAME.onnx (the default exporter) and NAME.13.onnx or NAME.17.onnx (the TorchScript exporter, at that opset).
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.ao.quantization.fx import _decomposed  # noqa: F401  registers the operators of PT2E
from torch.nn import functional as F


class Net(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if isinstance(part, torch.Tensor) else part)

    def forward(self, x):
        return self.function(self, x)


def block(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


def residual(m, x):
    x = F.max_pool2d(m.stem(x), 3, 2, 1)
    y = m.body(x)
    y += x
    y = y.relu_()
    return m.head(torch.flatten(F.adaptive_avg_pool2d(y * m.gate(y.mean((2, 3), keepdim=True)), 1), 1))


def shuffled(m, x):
    x = m.stem(x)
    for branch in m.branches:
        kept, changed = x.chunk(2, 1)
        x = torch.cat([kept, branch(changed)], 1)
        n, c, h, w = x.shape
        x = x.view(n, 2, c // 2, h, w).transpose(1, 2).contiguous().view(n, c, h, w)
    return m.head(x.flatten(1))


def anchor_free(m, x):
    near = m.stem(x)
    far = m.down(near)
    far = m.mix(torch.cat([far, F.max_pool2d(far, 5, 1, 2)], 1))
    near = near + F.interpolate(far, scale_factor=2)
    bins, scores = torch.cat([m.head(each).view(1, 35, -1) for each in (near, far)], 2).split([32, 3], 1)
    low, high = m.expect(bins.view(1, 4, 8, -1).transpose(2, 1).softmax(1)).view(1, 4, -1).chunk(2, 1)
    return torch.cat([torch.cat([m.anchors + (high - low) / 2, low + high], 1) * 8, scores.sigmoid()], 1)


def anchored(m, x):
    x = torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)
    y = m.head(x).view(1, 3, 7, 8, 8).permute(0, 1, 3, 4, 2).contiguous().sigmoid()
    y[..., 0:2] = (y[..., 0:2] * 2 - 0.5 + m.grid) * 8
    y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * m.sizes
    return y.view(1, -1, 7)


def in_place(m, x):
    y = m.dense(x)
    left, right = y[..., :3], y[..., 2:]
    row = y[:, 1]
    left.mul_(2)
    y.add_(1)
    copy = y.transpose(1, 2).contiguous()
    copy.relu_()
    row -= 3
    with torch.no_grad():
        right = right.tanh()
    return y, right, copy


def u_net(m, x):
    skip = m.stem(x)
    low = m.down(F.avg_pool2d(skip, 2))
    high = torch.cat([skip, m.up(low), F.interpolate(low, scale_factor=2, mode="bilinear")], 1)
    return F.interpolate(m.head(high), scale_factor=4, mode="bilinear")


def resized(m, x):
    x = m.stem(x)
    return (
        F.interpolate(x, scale_factor=3),
        F.interpolate(x, (9, 13)),
        F.interpolate(x, (11, 15), mode="bilinear", align_corners=True),
        F.interpolate(x, (10, 10), mode="bilinear", align_corners=True),
        F.interpolate(x, scale_factor=1.7, mode="bilinear"),
        F.interpolate(x, scale_factor=0.5, mode="bicubic"),
    )


def pooled(m, x):
    x = m.stem(x)
    return (
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.avg_pool2d(x, 3, 1, 1),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.avg_pool2d(x, 2, 2, ceil_mode=True),
        F.adaptive_avg_pool2d(x, (3, 2)),
        x.amax((2, 3)),
        torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1),
        F.pad(x, (1, 2, 2, 1), "reflect"),
        F.pad(x, (1, 0, 0, 2), "replicate"),
        F.pad(x, (1, -1, 0, 2), value=0.5),
    )


def activated(m, x):
    x = m.dense(x)
    plain = (F.relu6, F.gelu, F.silu, F.mish, F.elu, F.selu, F.celu, F.softplus, F.softsign, F.hardswish)
    others = (F.hardsigmoid, F.hardtanh, F.leaky_relu, F.logsigmoid, F.glu, F.normalize, torch.tanh, m.prelu)
    spelt = F.gelu(x, approximate="tanh"), x * F.relu6(x + 3) / 6, x.abs().sqrt(), x.log_softmax(1)
    return *(function(x) for function in (*plain, *others)), *spelt


def recurrent(m, x):
    sequence, (hidden, _) = m.lstm(x)
    return m.head(m.gru(sequence)[0][:, -1]), hidden


def vision_transformer(m, x):
    tokens = torch.cat([m.token.expand(x.shape[0], -1, -1), m.patches(x).flatten(2).transpose(1, 2)], 1) + m.places
    return m.head(m.encoder(tokens)[:, 0])


def causal(m, x):
    q, k, v = m.qkv(x).reshape(1, 6, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
    scores = torch.einsum("bhqd,bhkd->bhqk", q, k).masked_fill(torch.ones(6, 6).triu(1) == 1, float("-inf"))
    by_hand = scores.softmax(-1) @ v
    return (by_hand + F.scaled_dot_product_attention(q, k, v, is_causal=True)).transpose(1, 2).reshape(1, 6, 16)


def channels_last(m, x):
    y = m.depthwise(x).permute(0, 2, 3, 1)
    return m.norms(x + m.mlp(y).permute(0, 3, 1, 2) * m.gain)


def trained_int8(m, x):
    ops = torch.ops.quantized_decomposed

    def rounded(x, scale, zero_point):
        stored = ops.quantize_per_tensor(x, scale, zero_point, -128, 127, torch.int8)
        return ops.dequantize_per_tensor(stored, scale, zero_point, -128, 127, torch.int8)

    weights = ops.dequantize_per_channel(m.weights, m.scales, None, 0, -127, 127, torch.int8)
    x = rounded(F.conv2d(rounded(x, 0.03, 3), weights, m.bias, padding=1), 0.05, -10)
    return rounded(rounded(F.silu(x), 0.03, -118).mean((2, 3)), 0.004, -100)


def quantised_net():
    net = Net(trained_int8, scales=torch.rand(8) * 0.002 + 0.002, bias=torch.randn(8) / 4)
    net.register_buffer("weights", torch.randint(-127, 128, (8, 3, 3, 3), dtype=torch.int8))
    return net


def models():
    """Each model with its input's shape."""
    seq, conv = nn.Sequential, nn.Conv2d
    encoder = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True, norm_first=True)
    image = (1, 3, 16, 16)
    return {
        "residual": (
            Net(
                residual,
                stem=block(3, 16, 7, 2),
                body=seq(block(16, 16, 3, groups=16, activation=nn.Hardswish), block(16, 16, 3, groups=4)),
                gate=seq(conv(16, 16, 1), nn.Hardsigmoid()),
                head=seq(nn.Dropout(), nn.Linear(16, 5)),
            ),
            (1, 3, 32, 32),
        ),
        "shuffled": (
            Net(
                shuffled,
                stem=block(3, 32, 3, 2),
                branches=nn.ModuleList(seq(block(16, 16, 1), block(16, 16, groups=16)) for _ in range(3)),
                head=nn.Linear(32 * 64, 4),
            ),
            image,
        ),
        "anchor_free": (
            Net(
                anchor_free,
                stem=block(3, 8, 3, 2, activation=nn.SiLU),
                down=block(8, 8, 3, 2, activation=nn.SiLU),
                mix=conv(16, 8, 1),
                head=conv(8, 35, 1),
                expect=conv(8, 1, 1, bias=False),
                anchors=torch.rand(1, 2, 80),
            ),
            image,
        ),
        "anchored": (
            Net(anchored, head=conv(12, 21, 1), grid=torch.rand(1, 3, 8, 8, 2), sizes=torch.rand(1, 3, 1, 1, 2)),
            image,
        ),
        "in_place": (Net(in_place, dense=nn.Linear(5, 6)), (1, 4, 5)),
        "u_net": (
            Net(u_net, stem=block(3, 8), down=block(8, 8), up=nn.ConvTranspose2d(8, 8, 4, 2, 1), head=conv(24, 3, 1)),
            image,
        ),
        "convolutions": (
            seq(
                nn.PixelUnshuffle(2),
                conv(12, 8, 3, padding=2, dilation=2),
                conv(8, 16, (1, 4), padding=(0, 2), groups=8),
                nn.PixelShuffle(2),
                nn.ConvTranspose2d(4, 6, 3, 3, 1, 1, groups=2),
                conv(6, 6, 5, 4, 2, groups=6),
                nn.AdaptiveAvgPool2d(1),
            ),
            image,
        ),
        "resized": (Net(resized, stem=conv(3, 4, 1)), (1, 3, 6, 8)),
        "pooled": (Net(pooled, stem=conv(3, 4, 1)), (1, 3, 9, 10)),
        "activated": (Net(activated, dense=nn.Linear(6, 8), prelu=nn.PReLU(8)), (1, 6)),
        "audio": (
            seq(
                nn.Conv1d(2, 8, 16, 4),
                nn.BatchNorm1d(8),
                nn.PReLU(8),
                nn.MaxPool1d(2),
                nn.ConstantPad1d((4, 0), 0),
                nn.utils.parametrizations.weight_norm(nn.Conv1d(8, 8, 3, dilation=2)),
                nn.ConvTranspose1d(8, 8, 4, 2),
                nn.AvgPool1d(4),
                nn.Flatten(),
                nn.Linear(8 * 7, 3),
                nn.Softmax(1),
            ),
            (1, 2, 128),
        ),
        "video": (seq(nn.Conv3d(2, 4, 3, padding=1), nn.ReLU(), nn.MaxPool3d(2), nn.Flatten()), (1, 2, 4, 6, 6)),
        "recurrent": (
            Net(
                recurrent,
                lstm=nn.LSTM(3, 8, 2, batch_first=True, bidirectional=True),
                gru=nn.GRU(16, 8, batch_first=True),
                head=nn.Linear(8, 4),
            ),
            (1, 4, 3),
        ),
        "vision_transformer": (
            Net(
                vision_transformer,
                patches=conv(3, 16, 8, 8),
                token=torch.randn(1, 1, 16),
                places=torch.randn(1, 5, 16),
                encoder=encoder,
                head=nn.Linear(16, 4),
            ),
            image,
        ),
        "causal": (Net(causal, qkv=nn.Linear(4, 48)), (1, 6, 4)),
        "channels_last": (
            Net(
                channels_last,
                depthwise=conv(8, 8, 7, padding=3, groups=8),
                mlp=seq(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8)),
                gain=torch.randn(8, 1, 1),
                norms=seq(nn.GroupNorm(2, 8), nn.InstanceNorm2d(8, affine=True), nn.AdaptiveAvgPool2d(2)),
            ),
            (1, 8, 6, 6),
        ),
        "trained_int8": (quantised_net(), image),
    }


def export(model, shape, stem, opset):
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                for statistic in (layer.weight, layer.running_var):
                    statistic.uniform_(0.5, 1.5)
                for statistic in (layer.bias, layer.running_mean):
                    statistic.normal_(0, 0.3)
        example = (torch.randn(shape),)
        outputs = model.eval()(*example)
    np.savez(f"{stem}.npz", example[0], *(outputs if isinstance(outputs, tuple) else [outputs]))
    program = torch.export.export(model, example)
    torch.export.save(program, f"{stem}.pt2")
    torch.export.save(program.run_decompositions(), f"{stem}.core.pt2")
    if stem.name != "trained_int8":
        torch.onnx.export(program, example, f"{stem}.onnx", verbose=False)
    if stem.name not in ("trained_int8", "in_place"):  # this exporter itself loses writes to views
        torch.onnx.export(model, example, f"{stem}.{opset}.onnx", dynamo=False, opset_version=opset)


def export_others(folder):
    """A model with free axes, and the files that must be refused."""
    model, example = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4)), (torch.randn(2, 2, 9),)
    torch.export.save(torch.export.export(model, example), folder / "training")
    flattened = Net(lambda m, x: m.body(x).reshape(x.shape[0], (x.shape[2] - 2) * 4), body=model).eval()
    free = ({0: torch.export.Dim("batch"), 2: torch.export.Dim("frames", min=5, max=50)},)
    torch.export.save(torch.export.export(flattened, example, dynamic_shapes=free), folder / "free")
    odd = Net(lambda m, x: m.inner(x).sort()[0].sin(), inner=Net(lambda m, x: torch.cumprod(x, 1)))
    torch.export.save(torch.export.export(odd, example), folder / "unsupported")
    torch.save(model.state_dict(), folder / "state_dict")
    torch.save(model, folder / "pickled", _use_new_zipfile_serialization=False)
    torch.jit.trace(model, example).save(folder / "torchscript")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    target = Path(sys.argv[1])
    for name, (net, input_shape) in models().items():
        export(net, input_shape, target / name, 17 if name in ("causal", "vision_transformer") else 13)
    export_others(target)
