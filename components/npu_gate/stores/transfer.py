"""Brings an input from a URL to a local path."""

import logging
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from npu_core.support.errors import InputError
from npu_gate.stores.files import local_path, open_filesystem
from npu_gate.stores.urls import name_of, redacted, store_errors

log = logging.getLogger(__name__)


@contextmanager
def local_copy(url: str | Path) -> Iterator[Path]:
    """The file or folder at `url`, under its own name, for as long as the context lasts. A path is not copied."""
    if (path := local_path(url)) is not None:
        yield path
        return
    filesystem, root = open_filesystem(str(url))
    log.info("Downloading %s", redacted(url))
    with tempfile.TemporaryDirectory(prefix="npu-gate-") as folder:
        copy = Path(folder, name_of(url).strip(".") or "download")
        with store_errors("download", url):
            try:
                # A web server's page of links is no folder, and a signed URL allows nothing but GET.
                is_folder = not root.startswith(("http://", "https://")) and filesystem.isdir(root)
                sources = [name for name in filesystem.find(root) if not name.endswith("/")] if is_folder else [root]
                copies = [copy / name.removeprefix(root).lstrip("/") for name in sources]
                # PyTorch's exporter puts an ONNX model's weights in a file beside it.
                if root.endswith(".onnx") and not is_folder and filesystem.exists(f"{root}.data"):
                    sources, copies = [root, f"{root}.data"], [copy, copy.with_name(f"{copy.name}.data")]
                for destination in copies:
                    if ".." in destination.parts:
                        raise InputError(f"{redacted(url)} holds a file with '..' in its name. Rename it.")
                    destination.parent.mkdir(parents=True, exist_ok=True)
                _download(filesystem, sources, copies)
            except FileNotFoundError:
                raise InputError(f"{redacted(url)} does not exist.") from None
        yield copy


def _download(filesystem: Any, sources: list[str], copies: list[Path]) -> None:
    """Downloads file by file, since `get` would take a name with `[` or `?` in it for a pattern."""
    with ThreadPoolExecutor(16 if filesystem.async_impl else 1) as pool:
        list(pool.map(filesystem.get_file, sources, map(str, copies)))
