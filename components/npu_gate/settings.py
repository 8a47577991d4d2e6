"""The one schema behind the CLI's options, the config file, the Python API, Kubeflow and Airflow."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from npu_core import units
from npu_core.errors import InputError
from npu_core.suggest import suggest

GROWTH_FIGURES = {"sram": "sram_bytes", "flash": "flash_bytes", "dram": "dram_bytes", "cycles": "cycles"}
GROWTH_FIGURES |= {"latency": "latency_ms", "cpu_operators": "cpu_operators"}


def _names(value: object) -> object:
    """One name, several with commas between them, or a list of either."""
    entries = value if isinstance(value, list | tuple) else [value]
    return tuple(dict.fromkeys(name.strip() for entry in entries for name in str(entry).split(",") if name.strip()))


def _text(value: object) -> object:
    if not str(value).strip():
        raise ValueError("it is empty")
    return str(value) if isinstance(value, Path) else value


def _spelt(*choices: str) -> Callable[[object], object]:
    def choose(value: object) -> object:
        text = "off" if value is False else str(value).strip()  # YAML reads a bare `off` as false
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise ValueError(f"{text!r} is not a choice. {suggest(text, choices)}".removesuffix("."))

    return choose


def _growth(value: object) -> object:
    """A mapping, or entries such as "sram=5%". Values stay text, since "5%" and "5" mean different things."""
    if not isinstance(value, Mapping):
        names = value if isinstance(value, list | tuple) else [value]
        pairs = [pair.partition("=")[::2] for entry in names for pair in str(entry).split(",")]
    else:
        pairs = list(value.items())
    allowed: dict[str, str] = {}
    for key, amount in pairs:
        name = str(_spelt(*GROWTH_FIGURES)(str(key).replace("-", "_")))
        if name in allowed:
            raise ValueError(f"{name} is given twice")
        allowed[name] = str(amount).strip()
        allowed_growth(name, allowed[name], 1)
    return allowed


def allowed_growth(name: str, amount: str, baseline: float) -> float:
    """How much the figure `name` may grow from `baseline`: `amount` is a percentage or in the figure's own unit."""
    if amount.endswith("%"):
        return baseline * units.parse_percent(amount) / 100
    if name == "latency":
        return units.parse_milliseconds(amount)
    return units.parse_bytes(amount) if GROWTH_FIGURES[name].endswith("_bytes") else units.parse_count(amount)


Bytes = Annotated[int, BeforeValidator(units.parse_bytes)]
Count = Annotated[int, BeforeValidator(units.parse_count)]
Percent = Annotated[float, BeforeValidator(units.parse_percent), Field(le=100)]
Text = Annotated[str, BeforeValidator(_text)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]


def _choice(*choices: str) -> BeforeValidator:
    return BeforeValidator(_spelt(*choices))


def _option(group: str, value: str, description: str, **constraints: Any) -> Any:
    """`value` is what help shows for the option's argument."""
    return Field(description=description, json_schema_extra={"group": group, "value": value}, **constraints)


class Settings(BaseModel):
    """Build with `Settings.of(...)` or `Settings.load(...)`, which take text such as "256KiB" and explain mistakes."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    target: Annotated[
        Names, _option("target", "NAME_OR_FILE", "An NPU, a board or a profile. Repeat it for several.")
    ] = ()
    optional_target: Annotated[Names, _option("target", "NAME_OR_FILE", "Is judged too, but cannot fail the run.")] = ()
    system_config: Annotated[Text | None, _option("target", "NAME", "A System_Config section of the vela.ini.")] = None
    memory_mode: Annotated[
        Text | None, _option("target", "NAME", "Sram_Only, Shared_Sram, Dedicated_Sram or your own.")
    ] = None
    vela_config: Annotated[Text | None, _option("target", "FILE", "Your own vela.ini.")] = None
    vela_executable: Annotated[Text | None, _option("target", "FILE", "Your vendor's vela command.")] = None
    measurements: Annotated[
        Text | None, _option("target", "FILE", "Timings from your board, to calibrate cycles with.")
    ] = None

    max_sram: Annotated[Bytes | None, _option("budgets", "SIZE", "Bytes, or with a unit: 256KiB.")] = None
    max_flash: Annotated[Bytes | None, _option("budgets", "SIZE", "For the compiled file.")] = None
    max_dram: Annotated[Bytes | None, _option("budgets", "SIZE", "For what the memory mode keeps in DRAM.")] = None
    max_cycles: Annotated[Count | None, _option("budgets", "N", "Estimated cycles, CPU operators included.")] = None
    max_latency: Annotated[
        Annotated[float, BeforeValidator(units.parse_milliseconds)] | None,
        _option("budgets", "TIME", "With a unit: 5ms."),
    ] = None
    max_cpu_operators: Annotated[Count | None, _option("budgets", "N", "Operators left off the NPU.")] = None
    min_accuracy: Annotated[Percent | None, _option("budgets", "PERCENT", "On the evaluation data.")] = None
    max_accuracy_drop: Annotated[Percent | None, _option("budgets", "POINTS", "Below the model as it was given.")] = (
        None
    )
    firmware_operators: Annotated[
        Names | None, _option("budgets", "NAMES", "The operators in your firmware's resolver.")
    ] = None
    runtime_reserve: Annotated[
        Bytes | None, _option("budgets", "SIZE", "Replaces the estimate of TFLM's own memory.")
    ] = None

    calibration: Annotated[Text | None, _option("data", "PATH", ".npz, .npy, TFRecord or a folder of images.")] = None
    evaluation: Annotated[Text | None, _option("data", "PATH", "Other samples, which only judge accuracy.")] = None
    input_scale: Annotated[
        float,
        BeforeValidator(units.parse_ratio),
        _option("data", "X", "Stored values times this are the model's input: 1/255.", gt=0),
    ] = 1.0
    metric: Annotated[Text | None, _option("data", "MODULE:FUNCTION", "Your own accuracy function.")] = None

    precision: Annotated[
        Literal["int8", "int16x8"], _choice("int8", "int16x8"), _option("quantise", "int8|int16x8", "For float models.")
    ] = "int8"
    io: Annotated[
        Literal["keep", "integer"],
        _choice("keep", "integer"),
        _option("quantise", "keep|integer", "integer drops a quantised model's float edges."),
    ] = "keep"
    custom_objects: Annotated[
        Text | None, _option("quantise", "MODULE", "Defines the model's custom Keras layers.")
    ] = None
    allow_code: Annotated[bool, _option("quantise", "", "Run code stored in the model file (Lambda layers).")] = False
    train_epochs: Annotated[
        Count, _option("quantise", "N", "Reach the sparsity and clusters by training a Keras model.")
    ] = 0

    compress: Annotated[
        Literal["fit", "max", "off"],
        _choice("fit", "max", "off"),
        _option("compress", "fit|max|off", "fit loses only what the budgets force; max spends the allowed drop."),
    ] = "fit"
    sparsity: Annotated[
        Annotated[float, BeforeValidator(units.parse_share), Field(lt=1)] | None,
        _option("compress", "SHARE", "Prune to exactly this: 0.3."),
    ] = None
    clusters: Annotated[
        Annotated[Count, Field(ge=2, le=256)] | None, _option("compress", "N", "Cluster to this many values a layer.")
    ] = None
    layers: Annotated[Names, _option("compress", "NAMES", "Prune and cluster only these layers.")] = ()
    fine_tune: Annotated[
        bool, _option("compress", "", "Let the compression search fine-tune, which takes minutes.")
    ] = True

    minimise: Annotated[
        Literal["cycles", "sram", "flash"],
        _choice("cycles", "sram", "flash"),
        _option("compile", "cycles|sram|flash", "Within the budgets."),
    ] = "cycles"
    search: Annotated[
        Literal["full", "vela", "off"],
        _choice("full", "vela", "off"),
        _option(
            "compile", "full|vela|off", "full rewrites the graph; vela tries only Vela's options; off compiles once."
        ),
    ] = "full"
    verify: Annotated[
        bool, _option("compile", "", "Simulate the compiled model and compare it with the reference.")
    ] = True
    strategy: Annotated[
        Annotated[Literal["Performance", "Size"], _choice("Performance", "Size")] | None,
        _option("compile", "Performance|Size", "Fixes Vela's strategy."),
    ] = None
    arena_cache_size: Annotated[Bytes | None, _option("compile", "SIZE", "Fixes Vela's arena cache size.")] = None
    allocator: Annotated[
        Literal["HillClimb", "LinearAlloc"],
        _choice("HillClimb", "LinearAlloc"),
        _option("compile", "HillClimb|LinearAlloc", "Vela's tensor allocator."),
    ] = "HillClimb"
    alignment: Annotated[
        Bytes, _option("compile", "SIZE", "Of the tensors that the CPU sees; a power of two.", ge=16, le=2**16)
    ] = 16
    compile_timeout: Annotated[float, _option("compile", "SECONDS", "For one run of Vela.", gt=0, le=86400)] = 600.0

    baseline: Annotated[Text | None, _option("release", "URL", "Compare with the latest version published there.")] = (
        None
    )
    allow_first_release: Annotated[bool, _option("release", "", "Pass when the baseline has no version yet.")] = False
    max_growth: Annotated[
        dict[str, str],
        BeforeValidator(_growth),
        _option("release", "FIGURE=AMOUNT", "Over the baseline: sram=5%, flash=2KiB. Otherwise none."),
    ] = {}
    max_baseline_drop: Annotated[Percent, _option("release", "POINTS", "Accuracy below the baseline's.")] = 0.0
    publish: Annotated[Text | None, _option("release", "URL", "Where to publish on a pass.")] = None
    symbol_prefix: Annotated[
        str,
        _option("release", "NAME", "Starts the firmware bundle's file and symbol names.", pattern=r"^[a-z][a-z0-9_]*$"),
    ] = "model"

    cache: Annotated[bool, _option("general", "", "Reuse results of earlier runs with the same inputs.")] = True

    @field_validator("alignment")
    @classmethod
    def _power_of_two(cls, value: int) -> int:
        if value & (value - 1):
            raise ValueError(f"{value} is not a power of two")
        return value

    @classmethod
    def of(cls, **values: object) -> Self:
        return cls.from_mapping(values)

    @classmethod
    def from_mapping(cls, values: Mapping[str, object]) -> Self:
        """Keys may be spelt as options are (`max-sram`), in either case."""
        try:
            return cls.model_validate(canonical_keys(values))
        except ValidationError as error:
            faults = [
                f"--{str(fault['loc'][0]).replace('_', '-')}: {fault['msg'].removeprefix('Value error, ')}"
                for fault in error.errors()
            ]
            raise InputError("\n".join(fault if fault.endswith("?") else f"{fault}." for fault in faults)) from None

    @classmethod
    def load(cls, config: str | Path | None = None, /, **overrides: object) -> Self:
        """From a YAML file, whose relative paths start at its own folder, with `overrides` on top."""
        from npu_gate.config import read_config

        return cls.from_mapping(({} if config is None else read_config(config)) | canonical_keys(overrides))

    @classmethod
    def from_text(cls, text: str, /, **overrides: object) -> Self:
        """From YAML or JSON text, such as `to_text` gives."""
        from npu_gate.config import parse_config

        return cls.from_mapping(parse_config(text, "the config") | canonical_keys(overrides))

    def given(self) -> dict[str, Any]:
        """The settings that differ from the defaults, in a form that `from_mapping` takes."""
        values = self.model_dump(mode="json", exclude_defaults=True)
        return values | ({} if self.max_latency is None else {"max_latency": f"{self.max_latency!r}ms"})

    def to_text(self) -> str:
        import json

        return json.dumps(self.given(), sort_keys=True, ensure_ascii=False)

    def changed(self, **values: object) -> Self:
        return self.from_mapping(self.given() | values)


PATH_SETTINGS = ("calibration", "evaluation", "vela_config", "measurements", "baseline", "publish")
_OTHER_SPELLINGS = {"targets": "target", "optional_targets": "optional_target", "minimize": "minimise"}


def canonical_keys(values: Mapping[str, object]) -> dict[str, object]:
    """Refuses a key that is unknown or given twice: a budget that is silently dropped would be a false pass."""
    found: dict[str, object] = {}
    for key, value in values.items():
        name = str(key).strip().lower().replace("-", "_")
        name = _OTHER_SPELLINGS.get(name, name)
        if name not in Settings.model_fields:
            raise InputError(f"There is no setting {key!r}. {suggest(name, Settings.model_fields)}")
        if name in found:
            raise InputError(f"The setting {name!r} is given twice. Keep one.")
        found[name] = value
    return found
