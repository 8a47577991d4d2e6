"""Real servers on loopback, which last as long as their context."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tests.support.corpus import require

ROOT = Path(__file__).parents[2]
SECRET = "dummy-secret-for-tests"
QUIET = {"AWS_EC2_METADATA_DISABLED": "true", "MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}


def tool(name):
    found = shutil.which(name, path=f"{ROOT / '.tools/conda/bin'}{os.pathsep}{os.environ['PATH']}")
    return require(found, f"{name}, which .ci/install-tools installs")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


@contextmanager
def serving(command, log, is_ready, **environment):
    with log.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=os.environ | QUIET | environment,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 300
        while not is_ready():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.2)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def environment(values):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in values.items():
            patch.setenv(name, value)
        yield values


@contextmanager
def faltering(upstream_port, statuses):
    """A proxy that fails each request's first try with the next of `statuses`. Gives its port and those tries."""
    refused = {}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # which answers "Expect: 100-continue"

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if (self.command, self.path) not in refused:
                status = refused[self.command, self.path] = next(statuses)
                headers, answer = [("Content-Length", "0")], b""
            else:
                with closing(HTTPConnection("127.0.0.1", upstream_port)) as upstream:
                    upstream.request(self.command, self.path, body, dict(self.headers))
                    response = upstream.getresponse()
                    status, headers, answer = response.status, response.getheaders(), response.read()
            self.send_response(status)
            for name, value in headers:
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            if "Content-Length" not in dict(headers):
                self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_PUT = do_HEAD = relay
        log_message = staticmethod(lambda *_: None)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port, refused
        finally:
            server.shutdown()


def s3_settings(port):
    keys = {"AWS_ACCESS_KEY_ID": "dummy-key", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1"}
    return QUIET | keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}


def bucket():
    import s3fs

    return s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)


@contextmanager
def minio(folder, port=None):
    """Has the bucket `models`, and points this process's environment at itself. Gives the server's process."""
    port = port or free_port()
    (folder / "data/models").mkdir(parents=True, exist_ok=True)
    command = [tool("minio"), "server", "data", "--address", f"127.0.0.1:{port}", "--certs-dir", "certs"]
    options = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    options |= {"MINIO_ROOT_USER": "dummy-key", "MINIO_ROOT_PASSWORD": SECRET}

    def is_ready():
        return is_listening(port) and bucket().exists("models")

    with environment(s3_settings(port)), serving(command, folder / "minio.log", is_ready, **options) as process:
        yield process
