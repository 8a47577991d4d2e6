"""The slim and boot images under podman, and the manifests and the operator's pods on a real kube-apiserver."""

import json
import os
import shutil
import ssl
import subprocess

import pytest
import yaml

import npu_gate
from npu_gate.boot.library import runtime_library
from tests.support.board import LIBRARY_CACHE, runtime_source
from tests.support.corpus import require
from tests.support.kubernetes import acting_as_node, api_server, kubectl, podman_run
from tests.support.models import labelled_samples
from tests.support.orchestrators import BUDGET, Airflow, kubeflow_steps, model_file
from tests.support.releases import latest, small_model
from tests.support.servers import ROOT, bucket, free_port, minio, s3_settings, serving, tool

pytestmark = pytest.mark.integration

BASE, IMAGE = "localhost/npu-gate-base:bookworm", "localhost/npu-gate:tests"
VERDICTS = pytest.mark.parametrize("passes", [True, False])
PODS = """
import os
from airflow.sdk import DAG
from npu_gate.airflow import CompileOperator, gate_group

pod = {"namespace": "npu-gate", "config_file": os.environ["KUBECONFIG"], "in_cluster": False}
pod |= {"kubernetes_conn_id": None, "get_logs": False, "startup_timeout_seconds": 600}
shared = {"image": os.environ["IMAGE"], "pod": pod, "retry_delay": 0}
settings = {"target": "ethos-u55-128", "search": "off", "max_sram": os.environ["BUDGET"]}
with DAG("pods"):
    for name in ("fits", "too_big"):
        released = settings | {"publish": f"s3://models/{name}"}
        gate_group(f"s3://models/{name}.tflite", "s3://models/$(HOME)", released, group_id=name, **shared)
    CompileOperator(task_id="bad_input", source="s3://models/absent", out="s3://models/a", settings=settings, **shared)
"""


def build(target, tag):
    require(subprocess.run([tool("podman"), "image", "exists", BASE]).returncode == 0, f"{BASE} (.ci/install-tools)")
    command = [tool("buildah"), "build", "-f", "deploy/Dockerfile", "--target", target, "--layers", "--pull-never"]
    command += ["--network", "host", "--isolation", "chroot", "--build-arg", f"BASE_IMAGE={BASE}", "-t", tag]
    if bundle := ssl.get_default_verify_paths().cafile:
        command += ["--secret", f"id=ca,src={bundle}"]
    done = subprocess.run([*command, "."], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return tag


@pytest.fixture(scope="module")
def image():
    return build("slim", IMAGE)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as config:
        applied = kubectl(config, "apply", "--kustomize", ROOT / "deploy/kubernetes", "--warnings-as-errors")
        assert applied.returncode == 0, applied.stderr
        yield config


@pytest.fixture
def shared(tmp_path):
    """A folder that the image's user can write to, as can what is made in it."""
    before = os.umask(0)
    (tmp_path / "shared").mkdir()
    yield tmp_path / "shared"
    os.umask(before)


def test_the_image_is_small_not_root_and_has_no_tensorflow(image):
    (facts,) = json.loads(subprocess.run([tool("podman"), "inspect", image], capture_output=True, check=True).stdout)
    assert facts["Size"] < 750e6
    script = "import os, importlib.util as u; assert os.getuid() and not u.find_spec('tensorflow')"
    assert podman_run("--network", "none", image, "python3", "-c", script).returncode == 0


@VERDICTS
def test_the_command_runs_read_only_and_without_a_network(passes, image, shared):
    shutil.copy(model_file(fits=passes), shared / "model.tflite")
    words = ["run", "/work/model.tflite", "--target", "ethos-u55-128", "--max-sram", BUDGET, "--search", "off"]
    words += ["--out", "/work/out", "--publish", "/work/registry"]
    done = podman_run("--network", "none", "--volume", f"{shared}:/work", image, "npu-gate", *words)
    assert done.returncode == (0 if passes else 3), done.stderr
    assert (shared / "out/report.html").is_file() and (shared / "registry").exists() == passes


def test_compression_and_the_search_work_in_the_trimmed_image(image, shared, saved):
    saved(small_model(), "shared/model.tflite")
    saved(labelled_samples(small_model(), 40), "shared/data.npz")
    words = ["run", "/work/model.tflite", "--target", "ethos-u55-128", "--calibration", "/work/data.npz"]
    done = podman_run(
        "--network", "none", "--volume", f"{shared}:/work", image, "npu-gate", *words, "--sparsity", "0.3"
    )
    assert done.returncode == 0, done.stderr


def test_the_boot_image_proves_that_the_firmware_boots(shared):
    """The image has the compiler that CI has, so it is given the library that the other tests built."""
    image, source = build("boot", f"{IMAGE}-boot"), runtime_source()
    runtime_library(source, LIBRARY_CACHE)
    (shared / "cache").mkdir()
    for entry in LIBRARY_CACHE.folder.iterdir():
        os.chown(shutil.copyfile(entry, shared / "cache" / entry.name), 65532, 65532)
    shutil.copy(model_file(fits=True), shared / "model.tflite")
    mounts = [
        "--volume",
        f"{shared}:/work",
        "--volume",
        f"{source.root}:/runtime:ro",
        "--env=NPU_GATE_CACHE=/work/cache",
    ]
    words = ["run", "/work/model.tflite", "--target", "ethos-u55-128", "--search", "off", "--out", "/work/out"]
    done = podman_run("--network", "none", *mounts, image, "npu-gate", *words, "--runtime-source", "/runtime")
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((shared / "out/report.json").read_text())["boot"]["passed"]


@pytest.fixture
def docker_runner(image, shared, tmp_path_factory, monkeypatch):
    from docker.models.containers import ContainerCollection
    from docker.models.images import ImageCollection
    from docker.types import Ulimit
    from kfp import local

    run, folder = ContainerCollection.run, tmp_path_factory.mktemp("podman")

    def run_and_keep(containers, **options):
        """The runner takes a container that is already removed for one that succeeded."""
        kept.append(run(containers, **options | {"auto_remove": False}))
        return kept[-1]

    kept, socket = [], folder / "socket"
    monkeypatch.setattr(ContainerCollection, "run", run_and_keep)
    monkeypatch.setattr(ImageCollection, "pull", lambda *_, **__: pytest.fail("The runner tried to pull an image."))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{socket}")
    service = [tool("podman"), "--runtime", "runc", "system", "service", "--time", "0", f"unix://{socket}"]
    limits = [Ulimit(name=name, soft=4096, hard=4096) for name in ("nofile", "nproc")]
    runner = local.DockerRunner(
        network_mode="none", read_only=True, tmpfs={"/tmp": ""}, cap_drop=["ALL"], ulimits=limits
    )
    with serving(service, folder / "log", socket.exists):
        local.init(runner, pipeline_root=str(shared))
        yield
        for container in kept:
            container.remove(force=True)
    local.config.LocalExecutionConfig.instance = None


@VERDICTS
def test_the_kubeflow_pipeline_in_the_image(passes, image, shared, docker_runner):
    from npu_gate.kubeflow import make_gate_pipeline

    config = {"target": "ethos-u55-128", "max_sram": BUDGET, "search": "off", "publish": f"{shared}/registry"}
    inputs = {"model": str(shutil.copy(model_file(fits=passes), shared)), "config": yaml.safe_dump(config)}
    if passes:
        make_gate_pipeline(image)(**inputs)
        assert latest(shared / "registry")
    else:
        with pytest.raises(RuntimeError, match="enforce"):
            make_gate_pipeline(image)(**inputs)
        assert not (shared / "registry").exists()
    assert ("Passed" if passes else "Failed") in (kubeflow_steps(shared)["verdict"] / "summary").read_text()


def test_the_job_s_pod_is_admitted_where_a_careless_one_is_not(cluster):
    job = json.loads(kubectl(cluster, "get", "job", "npu-gate", "-n", "npu-gate", "-o", "json").stdout)
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "gate"}, "spec": job["spec"]["template"]["spec"]}

    def create():
        return kubectl(cluster, "create", "-n", "npu-gate", "--dry-run=server", "-f", "-", stdin=json.dumps(pod))

    assert create().returncode == 0
    del pod["spec"]["containers"][0]["securityContext"]
    assert 'violates PodSecurity "restricted' in create().stderr


def test_the_job_s_command_runs_in_the_image(image, cluster, shared, tmp_path):
    job = json.loads(kubectl(cluster, "get", "job", "npu-gate", "-n", "npu-gate", "-o", "json").stdout)
    spec, port = job["spec"]["template"]["spec"], free_port()
    name = spec["volumes"][0]["configMap"]["name"]
    values = json.loads(kubectl(cluster, "get", "configmap", name, "-n", "npu-gate", "-o", "json").stdout)["data"]
    (shared / "npu-gate.yaml").write_text(values["npu-gate.yaml"] + "search: off\n")
    command = " ".join(spec["containers"][0]["command"])
    for key, value in (values | {"POD": "pod"}).items():
        command = command.replace(f"$({key})", value)
    with minio(tmp_path, port):
        bucket().put_file(model_file(fits=True), values["MODEL"])
        options = [f"--env={key}={value}" for key, value in s3_settings(port).items()]
        done = podman_run(
            "--network", "host", *options, "--volume", f"{shared}:/etc/npu-gate:ro", image, *command.split()
        )
        assert done.returncode == 0, done.stderr
        assert bucket().exists("models/runs/pod/report.html") and latest("s3://models/releases")


def test_the_airflow_group_in_pods(image, cluster, tmp_path):
    airflow, port = Airflow(tmp_path / "airflow"), free_port()
    (airflow.home / "dags/pods.py").write_text(PODS)
    with minio(tmp_path, port), acting_as_node(cluster, "npu-gate", tmp_path, s3_settings(port)) as pods:
        for name, fits in (("fits", True), ("too_big", False)):
            bucket().put_file(model_file(fits=fits), f"models/{name}.tflite")
        done = airflow.test("pods", KUBECONFIG=str(cluster), IMAGE=image, BUDGET=BUDGET)
        tasks = airflow.tasks()
        assert tasks["fits.publish"] == ("success", 1), done.stdout[-5000:]
        assert tasks["too_big.verdict"] == tasks["bad_input"] == ("failed", 1)
        (version,) = npu_gate.versions("s3://models/fits")
        assert airflow.xcom("fits.branch.gate")[0]["sha256"] == version.manifest.version
        assert not bucket().exists("models/too_big")
    assert len(pods) == 12 and not any("$" in word for pod in pods for word in pod.spec.containers[0].args)
