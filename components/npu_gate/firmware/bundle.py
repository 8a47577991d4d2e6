"""The firmware bundle: the C sources and build files that go with one or more compiled models."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from npu_core.estimate.runtime import CACHE_LINE_BYTES, planned_state, shared_arena_bytes
from npu_core.support.errors import InputError
from npu_core.vela.compiled import CompiledModel, read_compiled
from npu_gate.firmware.c_source import c_bytes, c_string
from npu_gate.firmware.facts import arena_alignment, header_blocks
from npu_gate.firmware.golden import LEAST_INFERENCES, Golden, golden_data
from npu_gate.firmware.kernels import RESOLVER_METHODS
from npu_gate.firmware.manifest import FOLDER, MANIFEST, Manifest, ManifestModel
from npu_gate.firmware.operators import operators_left
from npu_gate.firmware.template import render
from npu_gate.report.model import Report

_PREFIXED = ("resolver.h", "runner.h", "runner.cc", "npu_config.h", "self_test.h", "self_test.c", "sections.ld")
_BUILD_FILES = ("CMakeLists.txt", "zephyr/module.yml", "zephyr/Kconfig", "zephyr/CMakeLists.txt")
_NPU_REGIONS = 8

Values = dict[str, object]


@dataclass(frozen=True)
class BundledModel:
    """A compiled model with its verdict. `name` starts its files and symbols."""

    name: str
    data: bytes
    report: Report
    uncompiled: bytes | None
    file: str = "model_vela.tflite"
    """Where the compiled file is in the output folder."""

    @cached_property
    def compiled(self) -> CompiledModel:
        return read_compiled(self.data)

    @cached_property
    def golden(self) -> Golden | None:
        return golden_data(self.data, self.compiled, self.uncompiled, self.report.verification.status)

    @property
    def runs_from_sram(self) -> bool:
        return self.report.target.constants == "Sram"

    def port_of(self, area: str) -> int:
        """The NPU's port, 0 or 1, behind which the "constants", the "arena" or the "cache" are."""
        return next(port for port, memory in enumerate(self.report.target.memories) if area in memory.holds)


def bundle_files(
    compiled: bytes, report: Report, uncompiled: bytes | None, prefix: str = "model", *, flashes_raw_model: bool = False
) -> dict[str, bytes]:
    """The bundle of one model, by the files' names in the output folder. `prefix` starts its sources and symbols."""
    model = BundledModel(prefix, compiled, report, uncompiled)
    return joint_bundle_files([model], prefix, flashes_raw_model=flashes_raw_model)


def joint_bundle_files(
    models: Sequence[BundledModel], prefix: str, *, flashes_raw_model: bool = False, arena_bytes: int | None = None
) -> dict[str, bytes]:
    """The bundle of models that share a chip, with one resolver and one arena, whose symbols start with `prefix`.

    `arena_bytes` replaces the estimate of the shared arena. A model that was compiled to read its constants from SRAM
    is copied there at start-up.
    """
    _check_compatible(models, prefix)
    values = _bundle_values(models, prefix, flashes_raw_model, arena_bytes)
    texts = {f"{prefix}_{name}": render(name, values) for name in _PREFIXED}
    for model in models:
        own = values | _model_values(model, is_shared=len(models) > 1)
        own |= {"blocks": header_blocks(model.compiled, model.report, model.name), "bytes": c_bytes(model.data)}
        texts |= {f"{model.name}_{name}": render(name, own) for name in ("data.h", "data.c")}
        if model.golden:
            own |= model.golden.template_values()
            texts |= {f"{model.name}_{name}": render(name, own) for name in ("golden.h", "golden.c")}
    hashes = "".join(f"\n   {model.report.sha256}" for model in models)
    banner = f"/* Made by npu-gate for the compiled model{'s' * (len(models) > 1)} with SHA-256{hashes} */\n"
    texts = {name: banner + text for name, text in texts.items()}
    texts |= {name: render(name, values) for name in _BUILD_FILES}
    texts[MANIFEST] = _manifest(models, prefix, flashes_raw_model).model_dump_json(indent=1) + "\n"
    return {f"{FOLDER}/{name}": text.encode() for name, text in texts.items()}


def _check_compatible(models: Sequence[BundledModel], prefix: str) -> None:
    if len(models) == 1 and models[0].name == prefix:
        return
    names = [prefix, *(model.name for model in models)]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(f"The bundle and each model need their own prefix, but two have {min(repeated)}.")
    if len({(m.report.target.npu, m.port_of("arena"), m.port_of("cache")) for m in models}) > 1:
        raise InputError("Models that share a chip must be compiled for the same NPU, with the arena in one memory.")


def _bundle_values(models: Sequence[BundledModel], prefix: str, is_raw: bool, arena_bytes: int | None) -> Values:
    labels = list(dict.fromkeys(label for model in models for label in operators_left(model.compiled)))
    own_kernels = [{"label": c_string(label)} for label in labels if label not in RESOLVER_METHODS]
    goldens = {model.name: model.golden for model in models if model.golden}
    cache_bytes = max(model.report.memory.cache_bytes for model in models)
    any_in_sram = any(model.runs_from_sram for model in models)
    is_shared = models[0].name != prefix
    if is_shared and arena_bytes is None:
        arena_bytes = shared_arena_bytes([model.compiled for model in models])
    stored_in = [model.report.target.constants for model in models if not model.runs_from_sram]
    return {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "models": [_model_values(model, is_shared=len(models) > 1) for model in models],
        "shared": is_shared,
        "raw": is_raw,
        "linked": not is_raw,
        "cache_line": CACHE_LINE_BYTES,
        "arena_bytes": arena_bytes,
        "arena_alignment": max(arena_alignment(model.report) for model in models),
        "arena_memory": models[0].report.target.arena,
        "store_memory": stored_in[0] if stored_in else "flash",
        "cache_bytes": cache_bytes,
        "any_in_sram": any_in_sram,
        "uses_sram": any_in_sram or cache_bytes > 0,
        "operator_count": len(labels),
        "kernels": [{"method": RESOLVER_METHODS[label]} for label in labels if label in RESOLVER_METHODS],
        "own_kernels": own_kernels,
        "has_own_kernels": bool(own_kernels),
        "inferences": max([LEAST_INFERENCES, *(golden.inferences for golden in goldens.values())]),
        "self_test_sources": " ".join([f"{prefix}_self_test.c", *(f"{name}_golden.c" for name in goldens)]),
        **_region_values(models, prefix, has_cache=cache_bytes > 0),
    }


def _region_values(models: Sequence[BundledModel], prefix: str, *, has_cache: bool) -> Values:
    """The driver's settings. Each is twice the port, plus which of that port's two sets of limits applies."""
    ports = {model.port_of("constants") for model in models}
    arena, fast = models[0].port_of("arena"), models[0].port_of("cache" if has_cache else "arena")

    def constants(limits: int) -> object:
        return f"(2 * {prefix}_constants_port + {limits})" if len(ports) > 1 else 2 * min(ports) + limits

    settings = [
        ("NPU_QCONFIG", constants(0), "the command stream"),
        ("NPU_REGIONCFG_0", constants(1), "the weights"),
        ("NPU_REGIONCFG_1", 2 * arena, "the arena"),
        ("NPU_REGIONCFG_2", 2 * fast + 1, "the cache" if has_cache else "the arena"),
        *((f"NPU_REGIONCFG_{region}", 2 * arena + 1, "an input or output") for region in range(3, _NPU_REGIONS)),
    ]
    regions = [{"macro": macro, "value": value, "holds": holds} for macro, value, holds in settings]
    return {"mixed_ports": len(ports) > 1, "regions": regions}


def _model_values(model: BundledModel, *, is_shared: bool) -> Values:
    state, saved_bytes = [], 0
    for span in planned_state(model.compiled) if is_shared else ():
        state.append({"offset": span.start, "size": len(span), "saved_at": saved_bytes})
        saved_bytes += len(span)
    return {
        "name": model.name,
        "NAME": model.name.upper(),
        "file_string": c_string(model.file),
        "inputs": [{"index": index} for index in range(len(model.compiled.model.graph.inputs))],
        "golden": model.golden is not None,
        "no_golden": model.golden is None,
        "stateful": model.golden is not None and model.golden.inferences > 1,
        "in_sram": model.runs_from_sram,
        "constants_port": model.port_of("constants"),
        "has_state": bool(state),
        "state": state,
        "state_bytes": saved_bytes,
    }


def _manifest(models: Sequence[BundledModel], prefix: str, flashes_raw_model: bool) -> Manifest:
    entries = (
        ManifestModel(
            name=model.name,
            file=model.file,
            sha256=model.report.sha256,
            constants_port=model.port_of("constants"),
            runs_from_sram=model.runs_from_sram,
        )
        for model in models
    )
    return Manifest(
        prefix=prefix,
        arena_port=models[0].port_of("arena"),
        cache_port=models[0].port_of("cache"),
        flashes_raw_model=flashes_raw_model,
        models=tuple(entries),
    )
