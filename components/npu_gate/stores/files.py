"""Files below a folder or an fsspec URL, each of which appears whole or not at all."""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from npu_core.support.errors import InputError, require_extra
from npu_gate.stores.urls import is_url, joined, redacted, store_errors

# An upload to these shows nothing until it is complete.
_OBJECT_STORES = {"s3", "gcs", "gs", "abfs", "az"}
# botocore retries a 500 or a 503, and s3fs does not. Both retry a lost connection, so the counts multiply.
_S3_PATIENCE = {"connect_timeout": 5, "retries": {"mode": "standard", "total_max_attempts": 4}}
_S3FS_ATTEMPTS = 2
PARTIAL = ".partial"
"""Ends the name of a file that is still being written."""


class Files(Protocol):
    """The files below one folder or URL, by their relative names."""

    location: str

    def read(self, name: str) -> bytes | None:
        """None only if the store says that there is no such file."""

    def write(self, name: str, data: bytes) -> None: ...

    def create(self, name: str, data: bytes) -> None:
        """Write, unless the file exists. Of several writers at once, one wins."""

    def swap(self, name: str, expected: bytes | None, data: bytes) -> bool:
        """Compare-and-swap: writes only if the file still holds `expected`, and says whether it did."""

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
    with store_errors("open", url):
        filesystem, path = fsspec.url_to_fs(url, **options)
    if "config_kwargs" in options:
        filesystem.retries = _S3FS_ATTEMPTS
    return filesystem, path


class LocalFiles:
    def __init__(self, root: Path) -> None:
        self.root, self.location = root, str(root)

    def read(self, name: str) -> bytes | None:
        with store_errors("read", self.root / name), suppress(FileNotFoundError, NotADirectoryError):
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

    def swap(self, name: str, expected: bytes | None, data: bytes) -> bool:
        # The kernel releases the lock of a publisher that dies.
        with self._staged(name, data) as partial, partial.with_name(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.read(name) != expected:
                return False
            partial.replace(self.root / name)
            return True

    @contextmanager
    def _staged(self, name: str, data: bytes) -> Iterator[Path]:
        path = self.root / name
        partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
        with store_errors("write", path):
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
        """Also removes the folders that this leaves empty. A link does not lead it out of the root."""
        path = self.root / name
        with store_errors("remove", path):
            if path.parent.resolve().is_relative_to(self.root.resolve()):
                path.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self.root / folder).rmdir()

    def children(self, name: str) -> list[str]:
        with store_errors("list", self.root / name), suppress(FileNotFoundError):
            return sorted(path.name for path in (self.root / name).iterdir() if path.is_dir())
        return []

    def has_home(self) -> bool:
        return self.root.absolute().parent.is_dir()


class RemoteFiles:
    def __init__(self, url: str) -> None:
        self.location = url
        self.filesystem, self.root = open_filesystem(url)
        protocol = self.filesystem.protocol
        self.protocols = {protocol} if isinstance(protocol, str) else set(protocol)

    def read(self, name: str) -> bytes | None:
        with store_errors("read", joined(self.location, name)), suppress(FileNotFoundError):
            return bytes(self.filesystem.cat_file(joined(self.root, name)))
        return None

    def write(self, name: str, data: bytes) -> None:
        path = joined(self.root, name)
        with store_errors("write", joined(self.location, name)):
            if self.protocols & _OBJECT_STORES:
                self.filesystem.pipe_file(path, data)
                return
            folder = path.rpartition("/")[0]
            partial = f"{folder}/.{uuid.uuid4().hex}{PARTIAL}"
            self.filesystem.makedirs(folder, exist_ok=True)
            self.filesystem.pipe_file(partial, data)
            self.filesystem.mv(partial, path)

    def create(self, name: str, data: bytes) -> None:
        self.swap(name, None, data)

    def swap(self, name: str, expected: bytes | None, data: bytes) -> bool:
        path = joined(self.root, name)
        if "s3" not in self.protocols:  # fsspec has no conditional write of its own, so this can only look first
            if is_unchanged := self.read(name) == expected:
                self.write(name, data)
            return is_unchanged
        with store_errors("write", joined(self.location, name)):
            # The tag is read before the content, so it never belongs to a later write than the content does.
            condition = {"mode": "create"} if expected is None else {"IfMatch": self.filesystem.info(path)["ETag"]}
            if self.read(name) != expected:
                return False
            try:
                self.filesystem.pipe_file(path, data, **condition)
            except OSError:  # servers differ in how they say that another writer won
                if (now := self.read(name)) == expected:
                    raise
                return now == data  # a write that was retried may have lost to its own first attempt
        return True

    def remove(self, name: str) -> None:
        with store_errors("remove", joined(self.location, name)), suppress(FileNotFoundError):
            self.filesystem.rm_file(joined(self.root, name))

    def children(self, name: str) -> list[str]:
        with store_errors("list", joined(self.location, name)), suppress(FileNotFoundError):
            entries = self.filesystem.ls(joined(self.root, name), detail=True)
            return sorted(e["name"].rstrip("/").rpartition("/")[2] for e in entries if e["type"] == "directory")
        return []

    def has_home(self) -> bool:
        root = self.root.rstrip("/")
        home = root.partition("/")[0] if self.protocols & _OBJECT_STORES else root.rpartition("/")[0] or "/"
        with store_errors("reach", self.location):
            return bool(self.filesystem.exists(home))
