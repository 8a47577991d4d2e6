import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from npu_core.support.cache import Cache
from npu_core.target import NPUS, resolve_target
from npu_core.vela import Compiler, VelaError, VelaOptions
from npu_core.vela.compiled import read_compiled
from tests.support.command import BIN
from tests.support.models import classifier, with_cpu_operator

MODES = ["Shared_Sram", "Sram_Only", "Dedicated_Sram"]
OPTIONS = [
    VelaOptions(),
    VelaOptions("Size", alignment_bytes=128),
    VelaOptions(arena_cache_bytes=65536, allocator="LinearAlloc"),
]


@pytest.mark.parametrize(("index", "npu"), list(enumerate(NPUS)))
def test_the_core_agrees_with_the_vela_command(index, npu):
    target = resolve_target(npu, memory_mode=MODES[index % (2 if "u55" in npu else 3)])
    model, options = classifier(), OPTIONS[index // 2 % 3]
    ours = Compiler(target).compile(model, options)
    theirs = Compiler(replace(target, vela_executable=str(BIN / "vela"))).compile(model, options)
    assert (ours.compiled, ours.cycles) == (theirs.compiled, theirs.cycles)
    assert sum(step.cycles for step in ours.steps) == ours.cycles
    assert read_compiled(ours.compiled).npu == NPUS[npu]


def test_the_reason_for_leaving_an_operator_on_the_cpu_is_kept():
    build = Compiler(resolve_target("ethos-u55-128")).compile(with_cpu_operator(), VelaOptions())
    assert "left_in_float" in build.refusals
    assert [op.kind for op in read_compiled(build.compiled).cpu_operators] == ["DEQUANTIZE", "FLOOR", "QUANTIZE"]


def test_a_crash_is_an_error_and_the_next_model_still_compiles():
    compiler = Compiler(resolve_target("ethos-u55-128"))
    with pytest.raises(VelaError, match=r"Vela (crashed|failed)"):
        compiler.compile(classifier()[:600], VelaOptions())
    assert compiler.compile(classifier(), VelaOptions()).cycles > 0


def test_a_compiler_that_takes_too_long_is_stopped():
    with pytest.raises(VelaError, match="did not finish within"):
        Compiler(resolve_target("ethos-u55-128"), timeout_s=0.001).compile(classifier(), VelaOptions())


def test_a_damaged_cache_entry_is_computed_again(tmp_path):
    compiler = Compiler(resolve_target("ethos-u55-128"), cache=Cache(tmp_path))
    first = compiler.compile(classifier(), VelaOptions())
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:200] + bytes(50) + whole[250:])
    assert compiler.compile(classifier(), VelaOptions()).compiled == first.compiled
    assert entry.read_bytes()[200:250] == whole[200:250]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process on SIGIO")
def test_a_busy_child_dies_when_its_parent_is_killed(tmp_path):
    marker = tmp_path / "pid"
    child = (
        "import os, time, pathlib, npu_core.support.parent_watch as l; l.attach(); "
        f"pathlib.Path({str(marker)!r}).write_text(str(os.getpid())); time.sleep(60)"
    )
    parent = subprocess.Popen(
        [
            sys.executable,
            "-c",
            f"import sys, npu_core.support.process as c; c.run_child('x', [sys.executable, '-c', {child!r}], b'', 60)",
        ]
    )

    def eventually(condition):
        deadline = time.monotonic() + 30
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.02)
        return condition()

    def is_gone():
        try:
            return Path(f"/proc/{marker.read_text()}/stat").read_text().split()[2] == "Z"
        except OSError:
            return True

    assert eventually(lambda: marker.exists() and marker.read_text())
    os.kill(parent.pid, signal.SIGKILL)
    parent.wait()
    assert eventually(is_gone)
