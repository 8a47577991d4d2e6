"""Results on disk, found by the content and the tool versions that made them."""

import hashlib
import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

MAX_BYTES = 2 * 2**30
_SUFFIX = ".entry"


def content_key(*parts: bytes | str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


class Cache:
    """A folder of results. An entry that is damaged, or a folder that cannot be used, only means more work."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    @classmethod
    def default(cls) -> "Cache":
        """In `NPU_GATE_CACHE`, or the user's cache folder."""
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
        folder = Path(os.path.expanduser(os.environ.get("NPU_GATE_CACHE") or Path(home, "npu-gate")))  # noqa: PTH111
        return cls(None if folder.parts[:1] == ("~",) else folder)

    def get(self, key: str) -> bytes | None:
        if self.folder is None:
            return None
        path = self.folder / f"{key}{_SUFFIX}"
        try:
            entry = path.read_bytes()
            os.utime(path)
        except OSError:
            return None
        return entry[64:] if entry[:64] == content_key(key, entry[64:]).encode() else None

    def put(self, key: str, value: bytes) -> None:
        if self.folder is None:
            return
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.folder, suffix=_SUFFIX, delete=False) as file:
                file.write(content_key(key, value).encode())
                file.write(value)
            Path(file.name).replace(self.folder / f"{key}{_SUFFIX}")
        except OSError as error:
            log.debug("Not cached: %s", error)

    def trim(self) -> None:
        """Drop the entries used longest ago until the rest fit in `MAX_BYTES`."""
        if self.folder is None:
            return
        with suppress(OSError):
            entries = [(path.stat(), path) for path in self.folder.glob(f"*{_SUFFIX}")]
            kept_bytes = 0
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                kept_bytes += status.st_size
                if kept_bytes > MAX_BYTES:
                    path.unlink()
