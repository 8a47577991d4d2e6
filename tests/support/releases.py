"""Folders that passed the gate, and what every registry must do with them."""

import hashlib
import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pytest

import npu_gate
from npu_gate import InputError, Settings
from tests.support.models import classifier

TARGET = "ethos-u55-128"
QUICK = {"target": TARGET, "search": "off", "verify": False}


def small_model(seed=0, channels=8):
    return classifier(channels=channels, size=8, seed=seed)


@cache
def _compiled(seed, channels, target):
    model = Path(os.environ["NPU_GATE_CACHE"], f"small-{seed}-{channels}.tflite")
    model.write_bytes(small_model(seed, channels))
    return npu_gate.compile_model(model, Settings.of(**QUICK | {"target": target}))


def judged(out, seed=0, channels=8, **settings):
    """Writes a verdict to `out`, and returns its report."""
    settings = QUICK | settings
    return npu_gate.gate(_compiled(seed, channels, settings["target"]), Settings.of(**settings), out, check=False)


def latest(url, target=None):
    return [version.manifest.version for version in npu_gate.versions(url, target) if version.is_latest]


def assert_whole(url, scratch):
    """Every listed version can be fetched, and holds the model and the report that belong together."""
    for version in npu_gate.versions(url):
        manifest = npu_gate.fetch(url, scratch, version.manifest.target, version.manifest.version)
        report = json.loads((scratch / "report.json").read_text())
        assert report["sha256"] == manifest.version
        for name, digest in report["artifacts"].items():
            assert hashlib.sha256((scratch / name).read_bytes()).hexdigest() == digest
        shutil.rmtree(scratch)


def check_life_cycle(url, folder):
    a, b, c = (judged(folder / f"{seed}", seed).sha256 for seed in range(3))
    assert [npu_gate.publish(folder / name, url)[0].is_new for name in "011"] == [True, True, False]
    judged(folder / "again", 1, max_sram="1MiB")
    assert not npu_gate.publish(folder / "again", url)[0].is_new
    assert [version.manifest.version for version in npu_gate.versions(url)] == [b, a]

    assert npu_gate.rollback(url).version == a
    npu_gate.publish(folder / "2", url)
    assert latest(url) == [c]
    assert npu_gate.rollback(url).version == a, "a version that was rolled back is not returned to"
    with pytest.raises(InputError, match="no earlier version"):
        npu_gate.rollback(url)
    assert npu_gate.rollback(url, version=b[:8]).version == b

    other = judged(folder / "other", target="ethos-u65-256").sha256
    npu_gate.publish(folder / "other", url)
    assert latest(url) == [b, other]
    with pytest.raises(InputError, match="several targets"):
        npu_gate.fetch(url, folder / "fetched")
    npu_gate.fetch(url, folder / "fetched", TARGET)
    for name in ("model_vela.tflite", "report.json"):
        assert (folder / "fetched" / name).read_bytes() == (folder / "1" / name).read_bytes()
    assert judged(folder / "next", 1, baseline=url).baseline.version == b
    assert_whole(url, folder / "scratch")


def check_eight_publishers(url, folder):
    """Two models, each with four different reports."""
    folders = [folder / f"{index}" for index in range(8)]
    expected = {judged(out, index % 2, max_sram=2**20 + index).sha256 for index, out in enumerate(folders)}
    with ThreadPoolExecutor(8) as pool:
        results = [entry for entries in pool.map(npu_gate.publish, folders, [url] * 8) for entry in entries]
    assert sorted(entry.version for entry in results if entry.is_new) == sorted(expected)
    assert sorted(version.manifest.version for version in npu_gate.versions(url)) == sorted(expected)
    assert len(latest(url)) == 1
    assert_whole(url, folder / "scratch")


def check_no_release_is_forgotten(url, folder):
    """However publishers race, rolling back passes through every version."""
    expected = {judged(folder / f"{seed}", seed).sha256 for seed in range(8)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(npu_gate.publish, [folder / f"{seed}" for seed in range(8)], [url] * 8))
    assert {*latest(url), *(npu_gate.rollback(url).version for _ in range(7))} == expected


def publish_until_killed(folder, url, lines):
    """Publishes in a child that gets SIGKILL after `lines` lines of the stores' code. Says whether it finished."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status == 0

    def count(frame, event, _):
        nonlocal lines
        if not frame.f_code.co_filename.endswith(("stores/files.py", "stores/mlflow.py")):
            return None
        lines -= event == "line"
        if lines < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return count

    status = 1
    try:
        sys.settrace(count)
        npu_gate.publish(folder, url)
        status = 0
    finally:
        os._exit(status)


def check_killed_publisher(registries, folder, stride):
    """`registries` is a folder or a URL, in which each attempt gets a registry of its own."""
    old, new = judged(folder / "old", 0).sha256, judged(folder / "new", 1).sha256
    for lines in range(0, 10_000, stride):
        url = f"{registries}/{lines}"
        npu_gate.publish(folder / "old", url)
        finished = publish_until_killed(folder / "new", url, lines)
        assert latest(url) in ([old], [new])
        assert_whole(url, folder / "scratch")
        npu_gate.publish(folder / "new", url)
        assert latest(url) == [new]
        if finished:
            break
    assert finished and lines > 2 * stride
