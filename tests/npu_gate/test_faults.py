import contextlib
import hashlib
import json
import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.command import BIN, npu_gate, read_report
from tests.support.damage import KINDS, Trials
from tests.support.models import classifier


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_files_end_in_a_refusal_or_a_true_verdict(tmp_path, kind):
    trials = Trials(tmp_path)
    assert trials.attempt(kind, None) == "passed"
    assert "refused" in {trials.attempt(kind, seed) for seed in range(30 if kind in KINDS[:3] else 6)}


def is_whole_or_unfinished(out):
    if not (out / "report.json").exists():
        return True
    artifacts = json.loads((out / "report.json").read_text())["artifacts"]
    return all(hashlib.sha256((out / name).read_bytes()).hexdigest() == digest for name, digest in artifacts.items())


def living_members(session):
    members = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, its_session = stat.read_text().rpartition(")")[2].split()[:4]
            if int(its_session) == session and state != "Z":
                members.append(stat.parent.name)
    return members


@pytest.mark.integration
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_that_is_killed_leaves_nothing_that_looks_finished_and_no_worker(saved, tmp_path, number):
    out, registry = tmp_path / "out", tmp_path / "registry"
    words = [
        "run",
        saved(classifier(size=48)),
        "--target",
        "ethos-u55-128",
        "--sparsity",
        "0.3",
        "--waive",
        "fidelity",
        "--no-cache",
        "--out",
        out,
        "--publish",
        registry,
    ]
    start = time.monotonic()
    assert npu_gate(*words).returncode == 0
    duration, expected, chance = time.monotonic() - start, read_report(out)["sha256"], random.Random(number)
    for _ in range(5):
        process = subprocess.Popen(
            [BIN / "npu-gate", *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
        )
        time.sleep(chance.uniform(0.1, 1) * duration)
        process.send_signal(number)
        process.wait(60)
        deadline = time.monotonic() + 10
        while living_members(process.pid) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not living_members(process.pid)
        assert is_whole_or_unfinished(out)
    assert npu_gate(*words).returncode == 0
    assert read_report(out)["sha256"] == expected


def test_a_full_disk_is_a_tool_failure_and_a_rerun_succeeds(saved, tmp_path):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    words = ["run", saved(classifier()), "--target", "ethos-u55-128", "--search", "off", "--out", tmp_path / "out"]
    environment = os.environ | {"NPU_GATE_CACHE": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    done = npu_gate(*words, preexec_fn=little_room, env=environment)
    assert (done.returncode, "Cannot write" in done.stderr) == (1, True)
    assert not (tmp_path / "out/report.json").exists()
    assert npu_gate(*words, env=environment).returncode == 0
    assert is_whole_or_unfinished(tmp_path / "out")


def test_a_file_past_the_size_limit_is_refused_without_being_read(tmp_path):
    def little_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    with (tmp_path / "huge.tflite").open("wb") as file:
        file.write(classifier())
        file.truncate(5 * 2**30)
    done = npu_gate(
        "run",
        tmp_path / "huge.tflite",
        "--target",
        "ethos-u55-128",
        "--out",
        tmp_path / "out",
        preexec_fn=little_memory,
    )
    assert (done.returncode, "5,368,709,120 bytes; the limit is" in done.stderr) == (2, True)


def test_an_archive_of_an_unknown_zip_version_is_refused(tmp_path):
    assert Trials(tmp_path).attempt("pt2", 41) == "refused"
