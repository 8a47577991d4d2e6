"""The one schema behind the CLI's options, the config file, the Python API, Kubeflow and Airflow."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from npu_core.support.errors import InputError
from npu_core.support.suggest import suggest
from npu_gate.settings.config_file import parse_yaml, read_config, starting_at
from npu_gate.settings.fields import Group, Option
from npu_gate.settings.groups.accuracy import AccuracySettings
from npu_gate.settings.groups.budgets import BudgetsSettings
from npu_gate.settings.groups.compile import CompileSettings
from npu_gate.settings.groups.compress import CompressSettings
from npu_gate.settings.groups.data import DataSettings
from npu_gate.settings.groups.firmware import FirmwareSettings
from npu_gate.settings.groups.general import GeneralSettings
from npu_gate.settings.groups.model import ModelSettings
from npu_gate.settings.groups.quantise import QuantiseSettings
from npu_gate.settings.groups.release import ReleaseSettings
from npu_gate.settings.groups.runtime import RuntimeSettings
from npu_gate.settings.groups.target import TargetSettings
from npu_gate.settings.groups.together import TogetherSettings


class Settings(
    GeneralSettings,
    ReleaseSettings,
    TogetherSettings,
    FirmwareSettings,
    RuntimeSettings,
    CompileSettings,
    CompressSettings,
    QuantiseSettings,
    ModelSettings,
    DataSettings,
    AccuracySettings,
    BudgetsSettings,
    TargetSettings,
):
    """Every setting of a run.

    Build it with `Settings.of(...)` or `Settings.load(...)`, which take text such as "256KiB" and explain mistakes.
    """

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
        return cls.from_mapping(({} if config is None else read_settings(config)) | canonical_keys(overrides))

    @classmethod
    def from_text(cls, text: str, /, **overrides: object) -> Self:
        """From YAML or JSON text, such as `to_text` gives."""
        return cls.from_mapping(canonical_keys(parse_yaml(text, "the config")) | canonical_keys(overrides))

    def given(self) -> dict[str, Any]:
        """The settings that differ from the defaults, in a form that `from_mapping` takes."""
        values = self.model_dump(mode="json", exclude_defaults=True)
        return values | ({} if self.max_latency is None else {"max_latency": f"{self.max_latency!r}ms"})

    def to_text(self) -> str:
        return json.dumps(self.given(), sort_keys=True, ensure_ascii=False)

    def changed(self, **values: object) -> Self:
        """These settings with `values` on top. One that was given as its default still counts as given."""
        defaults = {name: getattr(self, name) for name in self.model_fields_set}
        return self.from_mapping(defaults | self.given() | values)

    @property
    def waived(self) -> frozenset[str]:
        """The names of the proofs that the user has waived."""
        return frozenset((*self.waive, *(() if self.verify else ("simulation",))))


GROUPS: dict[str, type[Group]] = {
    group.title: group for group in reversed(Settings.__bases__) if issubclass(group, Group)
}
OPTIONS: dict[str, Option] = {
    name: next(entry for entry in field.metadata if isinstance(entry, Option))
    for name, field in Settings.model_fields.items()
}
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


def read_settings(config: str | Path) -> dict[str, object]:
    """The values in a config file, with its relative paths starting at its own folder."""
    folder, values = Path(config).parent, canonical_keys(read_config(config))
    return {name: starting_at(folder, value, OPTIONS[name]) for name, value in values.items()}
