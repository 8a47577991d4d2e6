"""An output folder that is a URL."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npu_core.support.errors import InputError
from npu_gate.stores.files import Files, local_path, open_files
from npu_gate.stores.records import is_inside
from npu_gate.stores.urls import redacted
from npu_gate.workspace.output import LEDGER, OutputFolder, is_verdict


@contextmanager
def output_at(out: str | Path) -> Iterator[Path]:
    """A folder to write to. For a URL, an earlier verdict there goes at once, and the folder is uploaded at the end."""
    if (path := local_path(out)) is not None:
        yield path
        return
    store = open_files(out)
    earlier = withdraw_verdict(store)
    with tempfile.TemporaryDirectory(prefix="npu-gate-") as folder:
        yield Path(folder)
        names = {file.relative_to(folder).as_posix() for file in Path(folder).rglob("*") if file.is_file()} - {LEDGER}
        for name in names - earlier:
            if not name.endswith(LEDGER) and store.read(name) is not None:
                raise InputError(f"Writing to {redacted(out)} would replace your {name}. Choose another place.")
        _record(store, earlier | names)
        for name in earlier - names:
            store.remove(name)
        # Verdicts go last, the outermost after those that it sums up, and of each the file that publishing reads.
        for name in sorted(names, key=lambda name: (is_verdict(name), -name.count("/"), name.endswith(".json"), name)):
            store.write(name, Path(folder, name).read_bytes())
        _record(store, names)


def withdraw(out: str | Path, *inputs: str | Path) -> None:
    """Take an earlier run's verdict out of a folder or a URL. `inputs` stay."""
    if (path := local_path(out)) is None:
        withdraw_verdict(open_files(out))
    else:
        OutputFolder(path).clear(*inputs)


def withdraw_verdict(store: Files) -> set[str]:
    """Returns the names of all the files that we wrote there."""
    try:
        names = {name for name in json.loads(store.read(LEDGER) or "[]") if is_inside(name)}
    except (ValueError, TypeError) as error:
        raise InputError(f"The output's {LEDGER} is damaged ({error}). Empty the folder, or choose another.") from None
    for name in sorted(filter(is_verdict, names), key=lambda name: (name.count("/"), not name.endswith(".json"))):
        store.remove(name)
    return names


def _record(store: Files, names: set[str]) -> None:
    store.write(LEDGER, json.dumps(sorted(names), indent=1).encode())
