import re
import struct
import subprocess

import pytest

from npu_core.hardware.commands import read_commands
from npu_core.hardware.decode import decode
from npu_core.hardware.listing import list_operations, list_registers
from npu_core.hardware.operations import Compute, Kernel, Kind, Padding, Storage
from npu_core.hardware.payload import StreamError, read_payload
from npu_core.target.npu import NPUS
from npu_core.vela.compiled import read_compiled
from tests.support.builder import GraphBuilder
from tests.support.command import BIN
from tests.support.operators import build_cases
from tests.support.tampering import compiled

STOP = 0xFFFF0000


def payload_of(model, npu="u55-128"):
    return read_compiled(compiled(model, npu)).calls[0].payload


def wrap(*words, config=7):
    return b"COP1" + struct.pack(f"<III{len(words) + 1}I", 1, config, 0, 2 | len(words) << 16, *words)


def strided_conv():
    b = GraphBuilder()
    return b.build(b.conv(b.input((1, 9, 12, 5)), 24, (3, 2), (2, 1), activation="RELU"))


@pytest.mark.parametrize("name", NPUS)
def test_a_convolution_decodes_to_its_own_geometry(name):
    program = decode(payload_of(strided_conv(), name.removeprefix("ethos-")))
    parts = [operation for operation in program.operations if isinstance(operation, Compute)]
    assert program.config.name == name
    assert sum(part.shape.depth for part in parts) == 24
    for part in parts:
        assert (part.kind, part.ifm.shape, part.shape[:2]) == (Kind.CONVOLUTION, (9, 12, 5), (5, 12))
        assert (part.kernel, part.padding) == (Kernel(3, 2, 2, 1), Padding(1, 0, 1, 1))
        assert part.activation.minimum == part.ofm.zero_point
        assert len(part.weights.streams) == program.config.weight_streams


def test_u85_chains_are_decoded():
    operations = decode(payload_of(build_cases(["residual_block"]), "u85-256")).operations
    assert any(isinstance(op, Compute) and op.ofm.storage is Storage.CHAINED for op in operations)


@pytest.mark.parametrize("npu", ["u65-512", "u85-1024"])
def test_commands_agree_with_velas_disassembly(npu, tmp_path):
    (tmp_path / "m.tflite").write_bytes(build_cases(["residual_block", "softmax", "bilinear", "gather", "tile"]))
    words = ["m.tflite", f"--accelerator-config=ethos-{npu}", "--verbose-register-command-stream", "--cop-format=COP2"]
    text = subprocess.run([BIN / "vela", *words], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    theirs = [
        (name.removeprefix("SET_"), int(parameter)) for name, parameter in re.findall(r"- NPU_(\w+) +(\d+)", text)
    ]
    payloads = [
        read_payload(call.payload) for call in read_compiled((tmp_path / "output/m_vela.tflite").read_bytes()).calls
    ]
    ours = [
        (c.name.removesuffix("_STEP"), c.parameter) for p in payloads for c in read_commands(p.stream, p.config.family)
    ]
    assert len(ours) > 300
    assert ours == [(name.removesuffix("_STEP"), parameter) for name, parameter in theirs]


def test_listings_are_readable():
    payload = payload_of(strided_conv())
    assert re.search(r"ifm +9x12x5 int8, zero point -?\d+, NHWC at arena\+0x", list_operations(payload))
    assert "kernel  3x2, stride 2x1" in list_operations(payload)
    assert list_registers(payload).splitlines()[-1].split()[1] == "OP_STOP"


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (b"", "not COP1"),
        (b"COP1", "no command stream"),
        (b"COP2\0\0", "cut short"),
        (wrap(STOP, STOP)[:-2], "cut short"),
        (wrap(STOP, config=3 << 28 | 7), "names no Ethos"),
        (wrap(STOP, config=15), "names no Ethos"),
        (wrap(0x3FF, STOP), "Unknown command 0x03ff"),
        (wrap(0x007, STOP), "Unknown command 0x0007 for ethos-u55"),
        (wrap(0x4000), "in the middle of IFM_BASE0"),
        (wrap(0x100), "does not end with OP_STOP"),
        (wrap(0x002, STOP), "OP_CONV at offset 0x0.*never set"),
        (wrap(5 | 7 << 16, STOP), "7 is not a known pool mode"),
    ],
)
def test_a_malformed_payload_is_named(payload, message):
    with pytest.raises(StreamError, match=message):
        decode(payload)
