"""A component for each stage. `config` is YAML text, since Kubeflow turns the integers in a dict into floats.

Only a function's body reaches the cluster, so each imports what it needs. The SDK reads the annotations as they are.
"""
# mypy: disable-error-code="assignment, untyped-decorator, no-untyped-def"

import os

from kfp import dsl
from kfp.dsl import HTML, Dataset, Input, Markdown, Metrics, Model, Output

from npu_gate import __version__

IMAGE = os.environ.get("NPU_GATE_IMAGE") or f"npu-gate:{__version__}"
_component = dsl.component(base_image=IMAGE, install_kfp_package=False)


@_component
def quantise(
    quantised: Output[Model],
    config: str = "",
    model: Input[Model] = None,
    url: str = "",
    urls: list = [],  # type: ignore[type-arg]  # noqa: B006
    calibration: Input[Dataset] = None,
) -> list:  # type: ignore[type-arg]
    """Makes full-integer models, and lists the branches to build: each model on each target.

    Args:
        config: The settings, as YAML.
        model: A trained model.
        url: The URL of a trained model.
        urls: The URLs of several.
        calibration: Replaces the config's calibration data.
    """
    from npu_gate.kubeflow import runtime

    return runtime.quantise(model, [url, *urls], quantised, config, calibration)


@_component
def compress(
    model: Input[Model],
    compressed: Output[Model],
    config: str = "",
    branch: str = "",
    calibration: Input[Dataset] = None,
    evaluation: Input[Dataset] = None,
):
    """Prunes, clusters or otherwise shrinks the weights, if the settings ask for it."""
    from npu_gate.kubeflow import runtime

    runtime.transform("compress", model, compressed, runtime.settings_of(config, calibration, evaluation), branch)


@_component
def compile_model(
    model: Input[Model], compiled: Output[Model], config: str, branch: str = "", calibration: Input[Dataset] = None
):
    """Finds the best build for the target."""
    from npu_gate.kubeflow import runtime

    runtime.transform("compile", model, compiled, runtime.settings_of(config, calibration), branch)


@_component
def gate(
    model: Input[Model],
    judged: Output[Model],
    metrics: Output[Metrics],
    report: Output[HTML],
    summary: Output[Markdown],
    config: str = "",
    branch: str = "",
    evaluation: Input[Dataset] = None,
    check: bool = True,
    calibration: Input[Dataset] = None,
):
    """Judges a compiled model against its budgets.

    Args:
        check: Fail when the gate says no. A failed step may upload nothing, so to keep its report, turn this off
            and add `enforce`.
    """
    from npu_gate.kubeflow import runtime

    settings = runtime.settings_of(config, calibration, evaluation)
    runtime.gate(model, judged, runtime.Views(metrics, report, summary), settings, branch, check=check)


@_component
def verdict(
    judged: Input[list[Model]],
    branches: list,  # type: ignore[type-arg]
    release: Output[Model],
    metrics: Output[Metrics],
    report: Output[HTML],
    summary: Output[Markdown],
    config: str = "",
):
    """Sums up the branches in one table. It succeeds whatever the verdict, so follow it with `enforce`."""
    from npu_gate.kubeflow import runtime

    runtime.verdict(judged, branches, release, runtime.Views(metrics, report, summary), config)


@_component
def enforce(model: Input[Model]):
    """Fails unless every required build passed the gate."""
    from npu_gate.kubeflow import runtime

    runtime.enforce(model)


@_component
def publish(model: Input[Model], config: str) -> list:  # type: ignore[type-arg]
    """Publishes to the config's `publish`, if it has one, and lists the places. Turn caching off for this step."""
    from npu_gate.kubeflow import runtime

    return runtime.publish(model, config)
