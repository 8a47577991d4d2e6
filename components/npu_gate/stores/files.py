"""Files below a folder or an fsspec URL, each of which appears whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from npu_core.support.errors import InputError, require_extra
from npu_gate.stores.urls import is_url, joined, reaching, redacted

# An upload to these shows nothing until it is complete.
_OBJECT_STORES = {"s3", "gcs", "gs", "abfs", "az"}
# s3fs retries on top of botocore, whose defaults make an unreachable store take minutes to say so.
_S3_PATIENCE = {"connect_timeout": 5, "retries": {"total_max_attempts": 1}}


class Files(Protocol):
    def read(self, name: str) -> bytes | None:
        """None only if the store says that there is no such file."""

    def write(self, name: str, data: bytes) -> None: ...

    def create(self, name: str, data: bytes) -> None:
        """Write, unless the file exists. Of several writers at once, one wins."""

    def remove(self, name: str) -> None: ...

    def children(self, name: str) -> list[str]: ...

    def has_home(self) -> bool:
        """Whether the bucket, or the folder that this one is or would be in, exists."""


def open_files(location: str | Path) -> Files:
    path = local_path(location)
    return RemoteFiles(str(location)) if path is None else LocalFiles(path)


def local_path(location: str | Path) -> Path | None:
    text = str(location).removeprefix("file://")
    return None if is_url(text) else Path(text).expanduser()


def open_filesystem(url: str) -> tuple[Any, str]:
    """Listings and clients are not cached: other publishers change the first, and new credentials the second."""
    import fsspec

    options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    if url.startswith(("s3://", "s3a://")):
        require_extra("s3", "s3fs", "An s3:// URL")
        if "@" in url.split("/")[2] or redacted(url) != url:
            raise InputError("An s3:// URL cannot hold credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
        options["config_kwargs"] = _S3_PATIENCE | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    try:
        fsspec.get_filesystem_class(url.partition("://")[0])
    except (ValueError, ImportError) as error:
        raise InputError(f"Cannot open {redacted(url)}: {redacted(str(error))}.") from None
    with reaching("open", url):
        filesystem, path = fsspec.url_to_fs(url, **options)
    return filesystem, path


class LocalFiles:
    def __init__(self, root: Path) -> None:
        self.root = root

    def read(self, name: str) -> bytes | None:
        with reaching("read", self.root / name), suppress(FileNotFoundError):
            return (self.root / name).read_bytes()
        return None

    def write(self, name: str, data: bytes) -> None:
        with self._staged(name, data) as partial:
            partial.replace(self.root / name)

    def create(self, name: str, data: bytes) -> None:
        with self._staged(name, data) as partial:
            try:
                os.link(partial, self.root / name)
            except OSError:  # it exists, or this file system has no hard links
                if not (self.root / name).exists():
                    partial.replace(self.root / name)

    @contextmanager
    def _staged(self, name: str, data: bytes) -> Iterator[Path]:
        path = self.root / name
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        with reaching("write", path):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())  # or a power cut could leave the name without its content
                yield partial
            finally:
                partial.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        with reaching("remove", self.root / name):
            (self.root / name).unlink(missing_ok=True)

    def children(self, name: str) -> list[str]:
        with reaching("list", self.root / name), suppress(FileNotFoundError):
            return sorted(path.name for path in (self.root / name).iterdir() if path.is_dir())
        return []

    def has_home(self) -> bool:
        return self.root.absolute().parent.is_dir()


class RemoteFiles:
    def __init__(self, url: str) -> None:
        self.url = url
        self.filesystem, self.root = open_filesystem(url)
        protocol = self.filesystem.protocol
        self.protocols = {protocol} if isinstance(protocol, str) else set(protocol)

    def read(self, name: str) -> bytes | None:
        with reaching("read", joined(self.url, name)), suppress(FileNotFoundError):
            return bytes(self.filesystem.cat_file(joined(self.root, name)))
        return None

    def write(self, name: str, data: bytes) -> None:
        path = joined(self.root, name)
        with reaching("write", joined(self.url, name)):
            if self.protocols & _OBJECT_STORES:
                self.filesystem.pipe_file(path, data)
                return
            folder = path.rpartition("/")[0]
            partial = f"{folder}/.{uuid.uuid4().hex}.partial"
            self.filesystem.makedirs(folder, exist_ok=True)
            self.filesystem.pipe_file(partial, data)
            self.filesystem.mv(partial, path)

    def create(self, name: str, data: bytes) -> None:
        if "s3" not in self.protocols:  # fsspec's own "create" mode only looks first, as this does
            if self.read(name) is None:
                self.write(name, data)
            return
        with reaching("write", joined(self.url, name)):
            try:
                self.filesystem.pipe_file(joined(self.root, name), data, mode="create")
            except OSError:  # servers differ in how they say that another writer won
                if self.read(name) is None:
                    raise

    def remove(self, name: str) -> None:
        with reaching("remove", joined(self.url, name)), suppress(FileNotFoundError):
            self.filesystem.rm_file(joined(self.root, name))

    def children(self, name: str) -> list[str]:
        with reaching("list", joined(self.url, name)), suppress(FileNotFoundError):
            entries = self.filesystem.ls(joined(self.root, name), detail=True)
            return sorted(e["name"].rstrip("/").rpartition("/")[2] for e in entries if e["type"] == "directory")
        return []

    def has_home(self) -> bool:
        root = self.root.rstrip("/")
        home = root.partition("/")[0] if self.protocols & _OBJECT_STORES else root.rpartition("/")[0] or "/"
        with reaching("reach", self.url):
            return bool(self.filesystem.exists(home))
