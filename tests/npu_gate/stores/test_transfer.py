import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from npu_gate import InputError, ToolError
from npu_gate.cli import main
from npu_gate.stores.transfer import local_copy
from npu_gate.stores.urls import redacted
from tests.support.releases import small_model
from tests.support.servers import free_port


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:swordfish@host/a?X-Amz-Signature=swordfish&b=1", "https://host/a"),
        ("sftp://me:sword/f@ish@host/a", "sftp://host/a"),
        ("403 for url='https://swordfish@host/a?sig=swordfish'. Why?", "403 for url='https://host/a'. Why?"),
        ("s3://bucket/model@2.tflite", "s3://bucket/model@2.tflite"),
        ("http://host:9000/model@2.tflite", "http://host:9000/model@2.tflite"),
    ],
)
def test_secrets_are_cut_from_urls(text, shown):
    assert redacted(text) == shown


def test_a_file_or_a_folder_is_copied_under_its_own_name(tmp_path):
    files = {"saved model/a[1].pb": b"a", "saved model/variables/b": b"b", "saved model 2/c": b"c"}
    for name, data in files.items():
        fsspec.filesystem("memory").pipe_file(f"{tmp_path}/{name}", data)
    with local_copy(f"memory:/{tmp_path}/saved model/") as folder:
        copied = {
            str(file.relative_to(folder.parent)): file.read_bytes() for file in folder.rglob("*") if file.is_file()
        }
    assert copied == {name: files[name] for name in list(files)[:2]} and not folder.exists()
    with local_copy(f"memory:/{tmp_path}/saved model/a[1].pb") as file:
        assert (file.name, file.read_bytes()) == ("a[1].pb", b"a")
    with pytest.raises(InputError, match="does not exist"), local_copy(f"memory:/{tmp_path}/absent"):
        pass


def test_a_signed_url_reaches_no_log_report_or_manifest(saved, tmp_path, capsys):
    saved(small_model())

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            for name, status in (("absent", 2), ("given", 0)):
                url = f"http://me:swordfish@127.0.0.1:{server.server_port}/{name}.tflite?signature=swordfish"
                options = ["--target", "ethos-u55-128", "--search", "off", "--publish", str(tmp_path / "registry")]
                assert main(["run", url, "--out", str(tmp_path / "out"), *options]) == status
        finally:
            server.shutdown()
    assert "swordfish" not in "".join(capsys.readouterr())
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"swordfish" in file.read_bytes()]


def test_an_unreachable_store_is_a_tool_failure_whose_traceback_holds_no_secret():
    url = f"http://me:swordfish@127.0.0.1:{free_port()}/model.tflite?signature=swordfish"
    with pytest.raises(ToolError) as raised, local_copy(url):
        pass
    assert "swordfish" not in "".join(traceback.format_exception(raised.value))
