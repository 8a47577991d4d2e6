"""The builds that a run fans out to: each model on each target."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from npu_core.support.errors import InputError
from npu_gate.settings import Settings
from npu_gate.stores.urls import joined, name_of, safe_name

PRODUCT = "together"
"""Stands for a model's name where all the models on a chip are meant."""


@dataclass(frozen=True)
class Branch:
    """One model on one target. It holds no setting, so an orchestrator may show it to anyone."""

    model: str
    """The model's folder and its name in a registry. Empty when the run has one model."""
    target: str
    required: bool
    folder: str
    """Where the branch's files go, below a stage's output. Empty when the run has one branch."""

    def narrow(self, settings: Settings) -> Settings:
        registries = {name: getattr(settings, name) for name in ("baseline", "publish")}
        return settings.changed(
            target=[self.target],
            optional_target=[],
            **{name: joined(url, self.model) for name, url in registries.items() if url},
        )


def name_models(models: Sequence[str | Path]) -> dict[str, str | Path]:
    if len(models) == 1:
        return {"": models[0]}
    if not models:
        raise InputError("Name a model.")
    names = [safe_name(PurePosixPath(name_of(model)).stem) for model in models]
    refuse_repeats(names, "models")
    return dict(zip(names, models, strict=True))


def plan_branches(models: Sequence[str], settings: Settings) -> list[Branch]:
    """A branch for each of `name_models`' names on each target. No file is read, so a scheduler can plan for a pod."""
    if not settings.target:
        raise InputError("Name a target, such as --target ethos-u55-256. `npu-gate targets` lists them.")
    targets = [*settings.target, *settings.optional_target]
    folders = [_folder_for(target) for target in targets] if len(targets) > 1 else [""]
    refuse_repeats(folders, "targets")
    return [
        Branch(model, target, target in settings.target, "/".join(filter(None, (model, folder))))
        for model in models
        for target, folder in zip(targets, folders, strict=True)
    ]


def product_branches(branches: Sequence[Branch]) -> list[Branch]:
    """For `--together`: a branch for all the models on each target. The only one has the run's own folder."""
    targets = {branch.target: branch.required for branch in branches}
    return [
        Branch(PRODUCT, target, required, f"{PRODUCT}/{_folder_for(target)}" if len(targets) > 1 else "")
        for target, required in targets.items()
    ]


def _folder_for(target: str) -> str:
    """A target's folder: its name, or the stem of its profile's file."""
    return safe_name(PurePosixPath(target).stem).lower()


def refuse_repeats(names: Sequence[str], kind: str) -> None:
    folded = [name.casefold() for name in names]
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise InputError(
                f"Two {kind} are called {name!r}, and would replace each other's results. Rename or drop one."
            )
