"""Against a real MinIO server."""

import logging
import os
from itertools import cycle

import pytest

import npu_gate
from npu_gate import InputError, Settings, ToolError
from npu_gate.stores.files import RemoteFiles
from tests.support import releases
from tests.support.models import labelled_samples
from tests.support.pages import examples, run_example
from tests.support.releases import QUICK, assert_whole, judged, latest, small_model
from tests.support.servers import SECRET, bucket, faltering, free_port, minio

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")):
        yield


@pytest.fixture
def url(tmp_path):
    return f"s3://models/{tmp_path.name}"


def test_publish_list_fetch_and_roll_back(url, tmp_path):
    releases.check_life_cycle(url, tmp_path)


def test_eight_publishers_at_once(url, tmp_path):
    releases.check_eight_publishers(url, tmp_path)


def test_a_publisher_killed_at_any_point(url, tmp_path):
    releases.check_killed_publisher(url, tmp_path, stride=41)


def test_a_run_from_the_store_to_the_store_shows_no_secret(url, saved, caplog):
    caplog.set_level(logging.INFO)
    bucket().pipe_file(f"{url}/model.tflite", small_model())
    bucket().put_file(saved(labelled_samples(small_model(), 20)), f"{url}/data.npz")
    places = {"evaluation": f"{url}/data.npz", "baseline": f"{url}/registry", "publish": f"{url}/registry"}
    settings = Settings.of(**QUICK | places, allow_first_release=True)
    report = npu_gate.run(f"{url}/model.tflite", f"{url}/out", settings).report
    assert report.figures.accuracy == 100 and latest(f"{url}/registry") == [report.sha256]
    assert SECRET not in caplog.text
    assert not [name for name, data in bucket().cat(bucket().find(url)).items() if SECRET.encode() in data]


@pytest.mark.parametrize("fault", ["bucket", "key", "server"])
def test_a_baseline_that_cannot_be_reached_is_an_error(fault, url, tmp_path, monkeypatch):
    if fault == "key":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped-dummy")
    if fault == "server":
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    baseline = "s3://mistyped/registry" if fault == "bucket" else url
    with pytest.raises(ToolError) as raised:
        judged(tmp_path / "out", baseline=baseline, allow_first_release=True)
    assert "dummy" not in str(raised.value) and not (tmp_path / "out/report.json").exists()


def test_a_500_or_a_503_is_retried(url, tmp_path, monkeypatch):
    version, port = judged(tmp_path / "out").sha256, int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
    with faltering(port, cycle([500, 503])) as (proxy, refused), monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy}")
        npu_gate.publish(tmp_path / "out", url)
    assert {method for method, _ in refused} >= {"GET", "PUT"} and latest(url) == [version]


def test_a_swap_loses_to_a_writer_that_comes_between_its_look_and_its_write(url, monkeypatch):
    ours, rival, read = RemoteFiles(url), RemoteFiles(url), RemoteFiles.read
    assert ours.swap("latest", None, b"1") and not ours.swap("latest", None, b"2") and ours.swap("latest", b"1", b"2")

    def read_then_lose(name):
        found = read(ours, name)
        rival.write(name, b"rival")
        return found

    monkeypatch.setattr(ours, "read", read_then_lose)
    assert not ours.swap("latest", b"2", b"3") and rival.read("latest") == b"rival"


def test_keys_in_a_url_are_refused():
    with pytest.raises(InputError, match="cannot hold credentials"):
        npu_gate.versions(f"s3://dummy-key:{SECRET}@models/registry")


def test_a_store_that_stops_midway_keeps_its_latest_and_a_rerun_succeeds(url, tmp_path):
    old, new, port = judged(tmp_path / "old", 0).sha256, judged(tmp_path / "new", 1).sha256, free_port()
    write = RemoteFiles.write
    with minio(tmp_path / "store", port) as store, pytest.MonkeyPatch.context() as patch:

        def write_then_stop(*arguments):
            write(*arguments)
            store.kill()
            store.wait()

        npu_gate.publish(tmp_path / "old", url)
        patch.setattr(RemoteFiles, "write", write_then_stop)
        with pytest.raises(ToolError, match="Cannot write"):
            npu_gate.publish(tmp_path / "new", url)
    with minio(tmp_path / "store", port):
        assert [version.manifest.version for version in npu_gate.versions(url)] == latest(url) == [old]
        npu_gate.publish(tmp_path / "new", url)
        assert latest(url) == [new]
        assert_whole(url, tmp_path / "scratch")


def test_the_manual(tmp_path):
    bucket().pipe_file("s3://models/candidate.tflite", small_model())
    (text,) = [text for text in examples("publishing.md", "sh") if "s3://" in text]
    run_example(text, "sh", tmp_path)
    assert latest("s3://models/releases")


def test_racing_publishers_forget_no_release(url, tmp_path):
    releases.check_no_release_is_forgotten(url, tmp_path)
