"""An operator for each stage. The stages are imported when a task runs, so parsing a DAG costs next to nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

from airflow.sdk import Asset, BaseOperator, BaseOperatorLink
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from npu_core.support.errors import NpuGateError, ToolError
from npu_gate.airflow.connection import aws_environment
from npu_gate.stores.urls import is_url, joined, redacted

if TYPE_CHECKING:
    from airflow.sdk import Context

    from npu_gate.airflow.pod import StepPod
    from npu_gate.settings import Settings
    from npu_gate.workspace.branches import Branch

RELEASE = Asset("npu-gate-release")
"""Gets an event for each publication, unless the operator is given another asset."""


class ReportLink(BaseOperatorLink):
    name = "Report"

    def get_link(self, operator: BaseOperator, *, ti_key: Any) -> str:
        from airflow.sdk.execution_time.xcom import XCom

        return str(XCom.get_value(ti_key=ti_key, key="report") or "")


class StageOperator(BaseOperator):
    """A stage that reads `source` and writes the folder `out`. On several workers these must be URLs.

    :param config: a YAML file on the worker, or a mapping of settings.
    :param settings: these override `config`. A value that is None or renders as empty is not set.
    :param image: run the stage in a pod with this image, not on the worker.
    :param pod: arguments for `KubernetesPodOperator`.
    :param aws_conn_id: a connection with S3's keys or profile. A pod gets its keys from a Secret instead.
    """

    stage: ClassVar[Any]
    template_fields: Sequence[str] = ("source", "out", "config", "settings", "image", "pod")
    template_fields_renderers = {"settings": "json", "pod": "json"}  # noqa: RUF012
    ui_color = "#d7ecf5"

    def __init__(
        self,
        *,
        source: Any,
        out: Any,
        config: str | Path | Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        image: str | None = None,
        pod: Mapping[str, Any] | None = None,
        aws_conn_id: str | None = None,
        retries: int = 2,
        retry_delay: timedelta | float = timedelta(seconds=30),
        **kwargs: Any,
    ) -> None:
        super().__init__(retries=retries, retry_delay=retry_delay, **kwargs)
        self.source, self.out, self.config, self.settings = source, out, config, settings
        self.image, self.pod, self.aws_conn_id = image, pod, aws_conn_id
        self._running: StepPod | None = None

    def execute(self, context: "Context") -> Any:
        try:
            with aws_environment(None if self.image else self.aws_conn_id):
                return self._execute(context, self._settings())
        except NpuGateError as error:
            if isinstance(error, ToolError):
                raise
            raise AirflowFailException(str(error)) from None  # which is not retried

    def on_kill(self) -> None:
        if self._running:
            self._running.on_kill()

    def _execute(self, context: "Context", settings: "Settings") -> Any:
        raise NotImplementedError

    def _settings(self) -> "Settings":
        from npu_gate.settings import Settings, canonical_keys

        def given(values: Mapping[str, Any] | None) -> dict[str, object]:
            return {name: value for name, value in canonical_keys(values or {}).items() if value not in (None, "")}

        if isinstance(self.config, Mapping):
            return Settings.from_mapping(given(self.config) | given(self.settings))
        return Settings.load(self.config or None, **given(self.settings))

    def _sources(self) -> tuple[str, ...]:
        sources = [self.source] if isinstance(self.source, str | Path | None) else self.source
        return tuple(str(source) for source in sources if source)

    def _run(
        self, context: "Context", settings: "Settings", branches: Sequence["Branch"] = (), out: str | None = None
    ) -> dict[str, Any]:
        from npu_gate.pipeline.steps import Step

        if not (self._sources() and (out or self.out)):
            raise AirflowFailException(f"{self.task_id} needs a model to read and a place to write, and one is empty.")
        step = Step(self.stage, self._sources(), str(out or self.out), settings, tuple(branches))
        if not self.image:
            return step.run()
        from npu_gate.airflow.pod import StepPod

        self._running = StepPod.running(step, self.image, self.task_id, self.pod or {})
        return self._running.result(context)


class QuantiseOperator(StageOperator):
    """Quantises a model or a list of them. Returns the branches to build: each model on each target."""

    stage = "quantise"

    def _execute(self, context: "Context", settings: "Settings") -> list[dict[str, Any]]:
        from npu_gate.workspace.branches import name_models, plan_branches

        names = list(name_models(self._sources()))
        branches = plan_branches(names, settings) if settings.target or self._is_mapped_over() else []
        self._run(context, settings)
        return [asdict(branch) for branch in branches]

    def _is_mapped_over(self) -> bool:
        """Whether tasks are mapped over the result, so that an empty list would skip the gate and succeed."""
        return next(self.iter_mapped_dependants(), None) is not None


class BranchOperator(StageOperator):
    """A stage that works on one model for one target.

    :param branch: one of those that `QuantiseOperator` returns. Without it, the settings name one target.
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "branch")

    def __init__(self, *, branch: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.branch = branch

    def _execute(self, context: "Context", settings: "Settings") -> dict[str, Any]:
        from npu_gate.workspace.branches import Branch

        branches = [Branch(**self.branch)] if self.branch else []
        out = redacted(joined(self.out, *(branch.folder for branch in branches)))
        return self._run(context, settings, branches) | {"out": out}


class CompressOperator(BranchOperator):
    stage = "compress"


class CompileOperator(BranchOperator):
    stage = "compile"


class GateOperator(BranchOperator):
    """Judges one build, and returns its verdict and figures.

    :param check: fail when the gate says no. Turn it off only ahead of a `VerdictOperator`.
    :param browse_url: where a browser finds `out`, for the link to the report.
    """

    stage = "gate"
    template_fields: Sequence[str] = (*BranchOperator.template_fields, "browse_url")
    operator_extra_links = (ReportLink(),)

    def __init__(self, *, check: bool = True, browse_url: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.check, self.browse_url = check, browse_url

    def _execute(self, context: "Context", settings: "Settings") -> dict[str, Any]:
        result = super()._execute(context, settings)
        branch = self.branch or {"folder": "", "required": True}
        if "passed" in result:
            _link_report(context, self.out, self.browse_url, branch["folder"])
        return _checked(context, result) if self.check and branch["required"] else result


class VerdictOperator(StageOperator):
    """Sums up the gates of all `branches` in `out`, and fails unless every required one passed."""

    stage = "verdict"
    template_fields: Sequence[str] = (*StageOperator.template_fields, "branches", "browse_url")
    operator_extra_links = (ReportLink(),)

    def __init__(self, *, branches: Any, browse_url: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.branches, self.browse_url = branches, browse_url

    def _execute(self, context: "Context", settings: "Settings") -> dict[str, Any]:
        from npu_gate.workspace.branches import Branch

        result = self._run(context, settings, [Branch(**branch) for branch in self.branches])
        _link_report(context, self.out, self.browse_url, "")
        return _checked(context, result | {"out": redacted(self.out)})


class PublishOperator(StageOperator):
    """Publishes `source` to the settings' `publish`, and updates `asset`. It is skipped if there is no `publish`."""

    stage = "publish"

    def __init__(self, *, asset: Asset = RELEASE, outlets: Sequence[Any] = (), **kwargs: Any) -> None:
        kwargs.pop("out", None)
        super().__init__(out=None, outlets=[asset, *outlets], **kwargs)
        self.asset = asset

    def _execute(self, context: "Context", settings: "Settings") -> dict[str, Any]:
        if settings.publish is None:
            raise AirflowSkipException("The settings have no `publish`.")
        result = self._run(context, settings, out=settings.publish) | {"registry": redacted(settings.publish)}
        context["outlet_events"][self.asset].extra = result
        return result


def _checked(context: "Context", result: dict[str, Any]) -> dict[str, Any]:
    if result.get("passed") is not True:
        context["ti"].xcom_push("return_value", result)
        raise AirflowFailException("\n".join(["The gate said no.", *result.get("reasons", ())]))
    return result


def _link_report(context: "Context", out: str, browse_url: str | None, folder: str) -> None:
    base = browse_url or (out if is_url(out) else Path(out).expanduser().absolute().as_uri())
    context["ti"].xcom_push("report", joined(redacted(base), quote(folder), "report.html"))
