import pytest

from npu_core.support.cache import Cache
from npu_core.support.cgroup import cpu_quota


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pods/one", {"pods/cpu.max": "50000 100000", "pods/one/cpu.max": "400000 100000"}, 1),
        (
            "3:cpu,cpuacct:/host/path",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("3:cpu:/\n2:cpuset:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_tightest_quota_holds(membership, files, cores, tmp_path):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_quota(tmp_path / "membership", tmp_path) == cores


def test_the_cache_may_be_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPU_GATE_CACHE", ".")
    Cache.default().put("key", b"value")
    assert Cache(tmp_path).get("key") == b"value"
