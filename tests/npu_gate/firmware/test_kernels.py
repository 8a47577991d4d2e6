"""The list of kernels, against the real TFLM of both months."""

import os
from collections import defaultdict
from importlib.util import find_spec

import numpy as np
import pytest

from npu_core.graph import Graph, Model, Operator, Tensor, write_model
from npu_core.graph.operators import CONTROL_FLOW, STATEFUL
from npu_core.graph.schema import OPERATOR_CODES
from npu_gate.firmware.kernel_limits import LIMITS, broken_limits
from npu_gate.firmware.kernels import NEWEST, OLDEST, RESOLVER_METHODS, kernel_since, types_since
from npu_gate.firmware.operators import objection
from tests.support.corpus import require
from tests.support.kernel_examples import TYPES, examples, name_of
from tests.support.tflm_host import cmsis_nn_library, in_child, on_cmsis_nn, on_wheel, try_operator

EXAMPLES = list(examples())


@pytest.fixture(scope="module")
def runtimes():
    """Loaded here, so that each child process need not load them again."""
    require(find_spec("tflite_micro"), "the tflite-micro package")
    __import__("tflite_micro")
    cmsis_nn_library()
    return {OLDEST: on_cmsis_nn, NEWEST: on_wheel}


def test_each_kernel_and_each_limit_has_examples():
    accepted, broken = set(), set()
    for operator in (example() for example in EXAMPLES):
        accepted |= set() if objection(operator, NEWEST) else {operator.label}
        broken |= set(broken_limits(operator)) if types_since(operator) else set()
    assert RESOLVER_METHODS.keys() - accepted <= CONTROL_FLOW | STATEFUL | {"ethos-u", "TFLM_DECODE"}
    assert [limit.need for limit in LIMITS if limit not in broken] == []


@pytest.mark.integration
def test_tflm_gives_litert_s_outputs_for_all_that_the_list_accepts(runtimes):
    wrong = []
    for example in EXAMPLES:
        operator = example()
        claimed = [runtime for month, runtime in runtimes.items() if not objection(operator, month)]
        if False in try_operator(operator, claimed):
            wrong.append(name_of(example))
    assert not wrong


@pytest.mark.integration
def test_the_list_has_every_type_that_both_runtimes_get_right(runtimes):
    plain = [example for example in EXAMPLES if not example.keywords and example.args[-1] in TYPES]
    refused = [example for example in plain if objection(example(), OLDEST) and kernel_since(example().label) == OLDEST]
    assert len(refused) > 400
    assert [
        name_of(e) for e in refused if all(try_operator(e(), [on_cmsis_nn])) and all(try_operator(e(), [on_wheel]))
    ] == []


@pytest.mark.integration
def test_the_list_has_the_builtin_kernels_that_each_runtime_registers(runtimes, tmp_path):
    def says_it_lacks(runtime, kind):
        """An unknown operator follows, so that loading stops before the kernel meets its senseless operands."""
        x, y, z = (Tensor(name, (1,), np.dtype(np.int8)) for name in "xyz")
        operators = [Operator(kind, [x], [y]), Operator("CUSTOM", [y], [z], custom_code="absent")]

        def load():
            os.dup2(os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            runtime(write_model(Model([Graph([x], [z], operators)])), [np.zeros(1, np.int8)], [z])

        in_child(load)
        return "Didn't find op for builtin opcode" in (tmp_path / "log").read_text()

    since = defaultdict(lambda: None)
    for month in (NEWEST, OLDEST):
        since |= {
            kind: month for kind in OPERATOR_CODES.keys() - {"CUSTOM"} if not says_it_lacks(runtimes[month], kind)
        }
    assert [kind for kind in OPERATOR_CODES if since[kind] != kernel_since(kind)] == []
