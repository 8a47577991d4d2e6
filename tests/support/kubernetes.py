"""A real kube-apiserver. It has no node, so `acting_as_node` runs its pods' containers with podman."""

import json
import subprocess
import threading
from contextlib import contextmanager

from tests.support.servers import free_port, is_listening, serving, tool

LIMITS = ["--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096"]


def podman_run(*words):
    """As PodSecurity's `restricted` level has it, and with a read-only root."""
    command = [tool("podman"), "--runtime", "runc", "run", "--rm", "--pull", "never", *LIMITS]
    locked = ["--read-only", "--cap-drop", "ALL", "--security-opt", "no-new-privileges"]
    return subprocess.run([*command, *locked, *map(str, words)], capture_output=True, text=True, timeout=900)


def kubectl(config, *words, stdin=None):
    command = [tool("kubectl"), "--kubeconfig", config, "--cache-dir", config.parent / "cache", *words]
    return subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, timeout=120)


@contextmanager
def api_server(folder):
    """Gives the path of its kubeconfig."""
    store, peer, port = (free_port() for _ in range(3))
    store_url, peer_url = (f"http://127.0.0.1:{number}" for number in (store, peer))
    subprocess.run(["openssl", "genrsa", "-out", folder / "key.pem", "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text("dummy-token,tests,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "certs/apiserver.crt")}
    config = folder / "kubeconfig"
    parts = {
        "clusters": [{"name": "tests", "cluster": cluster}],
        "users": [{"name": "tests", "user": {"token": "dummy-token"}}],
        "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
    }
    config.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "tests"} | parts))
    etcd = [tool("etcd"), "--data-dir=etcd", "--unsafe-no-fsync", f"--initial-cluster=default={peer_url}"]
    etcd += [f"--listen-client-urls={store_url}", f"--advertise-client-urls={store_url}"]
    etcd += [f"--listen-peer-urls={peer_url}", f"--initial-advertise-peer-urls={peer_url}"]
    server = [tool("kube-apiserver"), f"--etcd-servers={store_url}", f"--secure-port={port}", "--cert-dir=certs"]
    server += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    server += ["--disable-admission-plugins=ServiceAccount", "--token-auth-file=tokens.csv"]
    server += ["--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"]
    server += ["--service-account-issuer=tests", "--service-cluster-ip-range=10.0.0.0/24"]

    def is_ready():
        return is_listening(port) and kubectl(config, "get", "--raw", "/readyz").returncode == 0

    with (
        serving(etcd, folder / "etcd.log", lambda: is_listening(store)),
        serving(server, folder / "apiserver.log", is_ready),
    ):
        yield config


@contextmanager
def acting_as_node(config, namespace, folder, environment):
    """Runs each pod that the server admits, and reports how it ended as a kubelet would. Gives the pods' list."""
    from kubernetes import client
    from kubernetes import config as loader

    api, seen, stop = client.CoreV1Api(loader.new_client_from_config(str(config))), {}, threading.Event()

    def run(pod):
        container, result = pod.spec.containers[0], folder / f"{pod.metadata.name}.result"
        result.touch()
        result.chmod(0o666)
        options = ["--network", "host", "--user", pod.spec.security_context.run_as_user]
        options += ["--volume", f"{result}:{container.termination_message_path}"]
        options += [f"--env={name}={value}" for name, value in environment.items()]
        done = podman_run(*options, container.image, *container.command, *container.args)
        message = result.read_text()[:4096] or (done.stderr[-2048:] if done.returncode else "")
        state = {"terminated": {"exitCode": done.returncode, "message": message}}
        ending = {"name": container.name, "image": container.image, "imageID": "", "ready": False, "restartCount": 0}
        status = {
            "phase": "Failed" if done.returncode else "Succeeded",
            "containerStatuses": [ending | {"state": state}],
        }
        api.patch_namespaced_pod_status(pod.metadata.name, namespace, {"status": status})

    def watch():
        while not stop.wait(0.3):
            for pod in api.list_namespaced_pod(namespace).items:
                if pod.metadata.uid not in seen:
                    seen[pod.metadata.uid] = pod
                    run(pod)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield seen.values()
    finally:
        stop.set()
        thread.join()
