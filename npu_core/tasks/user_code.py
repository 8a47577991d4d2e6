"""Functions of the user's own, named as `package.module:function` or `file.py:function`."""

import importlib
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from npu_core.support.errors import InputError


def is_code(name: str | None) -> bool:
    return name is not None and ":" in name


class UserFunction:
    """A failure, whether in loading or in a call, becomes an InputError that shows the user's line."""

    def __init__(self, name: str, option: str) -> None:
        self.name, self.option = name, option
        source, _, function = name.rpartition(":")
        self._file = source.removesuffix(".py") + ".py"
        try:
            module = self._load(source)
            self._file = getattr(module, "__file__", None) or self._file
            self.function: Callable[..., Any] = getattr(module, function)
        except (Exception, SystemExit) as error:
            raise InputError(f"Cannot load {option} {name}: {self._blame(error)}") from error

    def __reduce__(self) -> tuple[type["UserFunction"], tuple[str, str]]:
        return UserFunction, (self.name, self.option)

    def __call__(self, *arguments: object) -> Any:
        try:
            return self.function(*arguments)
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.option} {self.name} failed: {self._blame(error)}") from error

    def _load(self, source: str) -> types.ModuleType:
        """From the source text: Python's cached bytecode misses an edit that keeps the size within the same second."""
        if source.endswith(".py") or Path(self._file).is_file():
            module = types.ModuleType(f"npu_gate_user_{Path(self._file).stem}")
            module.__file__, sys.modules[module.__name__] = self._file, module
        else:
            module = importlib.import_module(source)
            if not _is_own_source(module):
                return module
        file = str(module.__file__)
        exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
        return module

    def _blame(self, error: BaseException) -> str:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self._file]
        said = f"{type(error).__name__}: {error}"
        if not frames:
            return said
        return f"{said}\n  {frames[-1].filename}, line {frames[-1].lineno}: {frames[-1].line}"


def _is_own_source(module: types.ModuleType) -> bool:
    """Whether it is a file that the user may edit, and not part of an installed library."""
    file = Path(getattr(module, "__file__", None) or "")
    return file.suffix == ".py" and not any(file.is_relative_to(root) for root in (sys.prefix, sys.base_prefix))
