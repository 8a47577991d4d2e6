"""`gate_pipeline`: quantise, then compress, compile and gate each branch, then one verdict, then publish."""

from collections.abc import Callable
from inspect import Parameter, Signature
from itertools import combinations
from typing import Any

from kfp import dsl
from kfp.dsl.graph_component import GraphComponent
from kfp.dsl.pipeline_channel import PipelineArtifactChannel

from npu_gate.kubeflow import components

Customise = Callable[[dsl.PipelineTask], object]
_ARTIFACTS = {
    "model": dsl.Input[dsl.Model],
    "calibration": dsl.Input[dsl.Dataset],
    "evaluation": dsl.Input[dsl.Dataset],
}


class GatePipeline(GraphComponent):  # type: ignore[misc]
    """The whole pipeline. Alone, it takes URLs. Nested, it also takes the model and the data as artifacts.

    The local runner fails on an optional artifact that a pipeline is not given, so a nested call gets a pipeline
    whose inputs are exactly its artifacts.
    """

    def __init__(self, image: str, customise: Customise | None) -> None:
        self._image, self._customise = image, customise
        # The SDK cannot define a pipeline during another's definition, so all are made now.
        choices = (names for count in range(len(_ARTIFACTS) + 1) for names in combinations(_ARTIFACTS, count))
        self._variants = {names: self._taking(names) for names in choices}
        alone = self._variants[()]
        super().__init__(alone.component_spec, alone.pipeline_func)

    def __call__(self, *arguments: Any, **inputs: Any) -> dsl.PipelineTask:
        artifacts = tuple(name for name in _ARTIFACTS if isinstance(inputs.get(name), PipelineArtifactChannel))
        task: dsl.PipelineTask = self._variants[artifacts](*arguments, **inputs)
        return task

    def _taking(self, artifacts: tuple[str, ...]) -> Any:
        def npu_gate(*values: Any) -> Any:
            """Fits a model to Arm Ethos-U targets and publishes it, or fails and says why."""
            return self._add_steps(dict(zip(signature.parameters, values, strict=True)), artifacts)

        def parameter(name: str, kind: Any, default: object = Parameter.empty) -> Parameter:
            return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=kind, default=default)

        inputs = [parameter("config", str), *(parameter(name, _ARTIFACTS[name]) for name in artifacts)]
        if "model" not in artifacts:
            inputs += [parameter("model", str, ""), parameter("models", list, [])]
        signature = Signature(inputs, return_annotation=dsl.Model)
        npu_gate.__signature__ = signature  # type: ignore[attr-defined]
        return dsl.pipeline(npu_gate, name="npu-gate")

    def _add_steps(self, inputs: dict[str, Any], artifacts: tuple[str, ...]) -> Any:
        def add(component: Any, **arguments: Any) -> dsl.PipelineTask:
            accepted = component.component_spec.inputs
            shared = {name: inputs[name] for name in ("config", "calibration", "evaluation") if name in inputs}
            task: dsl.PipelineTask = component(**{k: v for k, v in shared.items() if k in accepted}, **arguments)
            # Kubeflow's cache knows a URL, not what is behind it: a new model or baseline would get an old verdict.
            task.set_container_image(self._image).set_caching_options(False)
            if self._customise:
                self._customise(task)
            return task

        urls = {"url": inputs["model"], "urls": inputs.get("models")}
        quantised = add(components.quantise, **({"model": inputs["model"]} if "model" in artifacts else urls))
        branches = quantised.outputs["Output"]
        # Back ends before 2.16 cannot collect the outputs of a loop that has a name.
        with dsl.ParallelFor(branches) as branch:
            compressed = add(components.compress, model=quantised.outputs["quantised"], branch=branch)
            compiled = add(components.compile_model, model=compressed.outputs["compressed"], branch=branch)
            gated = add(components.gate, model=compiled.outputs["compiled"], branch=branch, check=False)
        verdict = add(components.verdict, judged=dsl.Collected(gated.outputs["judged"]), branches=branches)
        release = verdict.outputs["release"]
        enforced = add(components.enforce, model=release)
        add(components.publish, model=release).after(enforced).set_caching_options(False)
        return release


def make_gate_pipeline(image: str = components.IMAGE, customise: Customise | None = None) -> GatePipeline:
    """`customise` is given each task, to add secrets, resources or retries."""
    return GatePipeline(image, customise)


gate_pipeline = make_gate_pipeline()
