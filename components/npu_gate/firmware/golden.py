"""One input and the output that the board must give for it."""

from contextlib import suppress
from dataclasses import dataclass

from npu_core.graph import Array, Graph
from npu_core.graph.compare import probes_for
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import NpuGateError
from npu_gate.firmware.c_source import byte_array, c_type, header


@dataclass(frozen=True)
class Golden:
    inputs: list[Array]
    outputs: list[Array]
    origin: str


def golden_sample(compiled: bytes, graph: Graph, uncompiled: bytes | None, verification: str) -> Golden | None:
    """The reference kernels are the quicker, but they stand for the NPU only where nothing shows them to differ."""
    inputs = probes_for(graph, count=1)
    if uncompiled is not None and verification in ("identical", "not simulated"):
        with suppress(NpuGateError):
            unverified = "" if verification == "identical" else ", which the compiled model was not compared with"
            return Golden(inputs, ReferenceRunner(uncompiled).run(inputs), f"the reference kernels{unverified}")
    from npu_core.simulate import Simulator

    with suppress(NpuGateError):
        return Golden(inputs, Simulator(compiled).run(inputs), "the simulator")
    return None


def golden_header(golden: Golden, prefix: str) -> str:
    body = f"""\
/* A self-test: seeded noise in, and the outputs of {golden.origin}.
   For a model with state, it must be the first inference.

       void *inputs[] = {{interpreter.input(0)->data.data}};
       const void *outputs[] = {{interpreter.output(0)->data.data}};
       {prefix}_golden_load(inputs);
       bool ok = interpreter.Invoke() == kTfLiteOk && {prefix}_golden_mismatches(outputs, 0) == 0;
*/

/* Copies the golden input into each of the model's inputs. */
void {prefix}_golden_load(void *const inputs[]);

/* Counts the output values that are wrong. Integers may be off by `steps`, for CPU kernels that round otherwise than
   the reference. Floats may be off by one part in 10,000 and by `steps` parts in 256. */
size_t {prefix}_golden_mismatches(const void *const outputs[], unsigned steps);
"""
    return header(f"{prefix.upper()}_GOLDEN_H", "#include <stddef.h>", body)


def golden_source(golden: Golden, prefix: str) -> bytes:
    arrays = [
        byte_array(f"static const uint8_t {side}_{index}[]", values.tobytes())
        for side, sample in (("input", golden.inputs), ("output", golden.outputs))
        for index, values in enumerate(sample)
    ]
    loads = "".join(f"    memcpy(inputs[{i}], input_{i}, {values.nbytes});\n" for i, values in enumerate(golden.inputs))
    checks = "".join(_check(index, values) for index, values in enumerate(golden.outputs))
    includes = f'#include "{prefix}_golden.h"\n\n#include <stdint.h>\n#include <string.h>\n\n'
    functions = f"""
void {prefix}_golden_load(void *const inputs[])
{{
{loads}}}

size_t {prefix}_golden_mismatches(const void *const outputs[], unsigned steps)
{{
    size_t wrong = 0;
{checks}    return wrong;
}}
"""
    return b"".join((includes.encode(), *arrays, functions.encode()))


def _check(index: int, values: Array) -> str:
    kind = c_type(values.dtype.name)
    if kind in ("float", "double"):
        # Written so that a NaN is wrong, unless the same bits are expected.
        close = f"gap <= (({kind})steps / 256 + ({kind})1e-4) * (1 + (want < 0 ? -want : want))"
        test = f"""{kind} gap = got > want ? got - want : want - got;
        wrong += memcmp(&got, &want, sizeof got) != 0 && !({close});"""
    else:
        test = "wrong += (got > want ? (uint64_t)got - (uint64_t)want : (uint64_t)want - (uint64_t)got) > steps;"
    return f"""\
    for (size_t at = 0; at != {values.nbytes}; at += sizeof({kind})) {{
        {kind} got, want;
        memcpy(&got, (const uint8_t *)outputs[{index}] + at, sizeof got);
        memcpy(&want, output_{index} + at, sizeof want);
        {test}
    }}
"""
