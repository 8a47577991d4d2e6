"""Runs Vela where its crashes and hangs cannot harm us."""

import marshal
import sys
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import npu_core
from npu_core.graph.smoke_test import CRASH_SIGNALS
from npu_core.support.cache import Cache, content_key
from npu_core.support.process import ChildError, run_child
from npu_core.target import Target
from npu_core.vela.build import Build, build_from_reply
from npu_core.vela.options import VelaOptions, core_arguments
from npu_core.vela.rejection import VelaRejection
from npu_core.vela.worker import REJECTED

VelaError = ChildError
DEFAULT_TIMEOUT_S = 600.0
_WORKER = Path(__file__).with_name("worker.py")


class Compiler:
    """Vela for one target. It is safe to call from several threads: each compilation has its own process."""

    def __init__(self, target: Target, *, cache: Cache | None = None, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        self.target, self.cache, self.timeout_s = target, cache or Cache(None), timeout_s
        spec = find_spec("ethosu")
        packages = [*((spec and spec.submodule_search_locations) or ()), *npu_core.__path__]
        self._search_path = [str(Path(package).parent) for package in packages]

    @cached_property
    def version(self) -> str:
        if self.target.vela_executable:
            from npu_core.vela.command import command_version

            return command_version(self.target.vela_executable)
        from importlib.metadata import version

        return version("ethos-u-vela")

    def compile(self, model: bytes, options: VelaOptions) -> Build:
        """Raises `VelaRejection` if the model is what stops Vela, and another `VelaError` if it hangs or is killed."""
        try:
            return self._compile(model, options)
        except ChildError as error:
            said = str(error)
            failed = said.endswith(REJECTED) or (self.target.vela_executable and " failed: " in said)
            if not failed and error.signal_number not in CRASH_SIGNALS:
                raise
            message = said.removesuffix(REJECTED).strip()
            raise VelaRejection(message, model, lambda part: self.compile(part, options)) from error

    def _compile(self, model: bytes, options: VelaOptions) -> Build:
        if self.target.vela_executable:
            from npu_core.vela.command import compile_with_command

            return compile_with_command(self.target.vela_executable, model, self.target, options, self.timeout_s)
        arguments = core_arguments(self.target, options)
        key = content_key(self.version, sys.version, _WORKER.read_bytes(), model, *arguments)
        answer = self.cache.get(key)
        if answer is None:
            request = marshal.dumps((self._search_path, model, *arguments))
            answer = marshal.dumps(
                run_child("Vela", [sys.executable, "-I", "-S", str(_WORKER)], request, self.timeout_s)
            )
            self.cache.put(key, answer)
        reply, log = marshal.loads(answer)
        return build_from_reply(model, options, marshal.loads(reply), log)
