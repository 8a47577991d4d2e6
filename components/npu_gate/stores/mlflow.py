"""MLflow's model registry: `mlflow://NAME` keeps each target's versions in the registered model `NAME.TARGET`."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from npu_core.support.errors import InputError, require_extra
from npu_gate.report.model import Report
from npu_gate.stores.records import Latest, Manifest
from npu_gate.stores.registry import MANIFEST, Registry
from npu_gate.stores.urls import safe_name, store_errors

ALIAS = "champion"  # MLflow keeps `latest` for the highest number, which a rollback could not move
_SHA256, _MANIFEST, _LATEST, _REGISTRY = (f"npu_gate.{key}" for key in ("sha256", "manifest", "latest", "registry"))
_TRAINING_RUN = "npu_gate.training_run"
_ATTEMPTS = 5


class MlflowRegistry(Registry):
    """A registered model for each target, whose alias `champion` is the latest."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._name = url.removeprefix("mlflow://").strip("/").replace("/", ".")
        if not re.fullmatch(r"[\w.+-]+", self._name):
            raise InputError(
                "Write mlflow://NAME, in letters, digits and '_.+-'. MLFLOW_TRACKING_URI gives the server."
            )
        require_extra("mlflow", "mlflow", "An mlflow:// URL")
        if not os.environ.get("MLFLOW_TRACKING_URI"):  # or MLflow would start a new, empty registry in this folder
            raise InputError(f"{url} needs MLFLOW_TRACKING_URI, the address of your MLflow server or database.")
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")  # a task's log would get every frame
        with store_errors("open", url):
            import mlflow

            registry_uri = str(mlflow.get_registry_uri())
        if registry_uri.startswith(("databricks-uc", "uc:")):
            raise InputError(
                "Unity Catalog is not supported: it cannot search model versions by their tags. Set "
                "MLFLOW_REGISTRY_URI to a workspace registry or an MLflow server, or publish to a folder or to S3."
            )
        with store_errors("open", url):
            self._client = mlflow.MlflowClient()

    def targets(self) -> list[str]:
        with store_errors("list", self.location):
            models = _all(self._client.search_registered_models, f"tags.`{_REGISTRY}` = '{self._name}'")
        return sorted(model.name.removeprefix(f"{self._name}.") for model in models)

    def versions(self, target: str) -> list[Manifest]:
        return [self._parse(entry) for entry in {e.tags[_SHA256]: e for e in reversed(self._entries(target))}.values()]

    def manifest(self, target: str, version: str) -> Manifest | None:
        entries = self._entries(target, version)
        return self._parse(entries[0]) if entries else None

    def latest(self, target: str) -> Latest | None:
        """The alias decides, since people also move it in MLflow's own pages."""
        with store_errors("read", self.location), _suppress_codes("RESOURCE_DOES_NOT_EXIST"):
            model = self._client.get_registered_model(self._model(target))
            if ALIAS not in model.aliases:
                return None
            entry = self._client.get_model_version(model.name, str(model.aliases[ALIAS]))
            version = self._parse(entry).version
            noted = Latest.parse(model.tags[_LATEST], self.location) if _LATEST in model.tags else None
            chain = (noted.version, *noted.earlier) if noted else ()
            return Latest(version=version, earlier=chain[chain.index(version) + 1 :] if version in chain else chain)
        return None

    def place(self, manifest: Manifest) -> str:
        return f"models:/{self._model(manifest.target)}/{self._entry(manifest.target, manifest.version).version}"

    def has_home(self) -> bool:
        return True

    def _create(self, manifest: Manifest, files: Mapping[str, bytes]) -> None:
        client, name = self._client, self._model(manifest.target)
        figures = {figure: value for figure, value in manifest.figures.items() if value is not None}
        tags = {_SHA256: manifest.version, _MANIFEST: manifest.to_bytes().decode(), "target": manifest.target}
        with store_errors("publish to", self.location), tempfile.TemporaryDirectory(prefix="npu-gate-") as folder:
            with _suppress_codes("RESOURCE_ALREADY_EXISTS"):
                client.create_registered_model(name, tags={_REGISTRY: self._name})
            for file, data in {**files, MANIFEST: manifest.to_bytes()}.items():
                Path(folder, file).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, file).write_bytes(data)
            links = {_TRAINING_RUN: manifest.training_run} if manifest.training_run else {}
            run = client.create_run(self._experiment(), run_name=f"{name} {manifest.version[:12]}", tags=links).info
            if manifest.training_run:
                client.set_tag(run.run_id, "mlflow.note.content", self._link(manifest.training_run))
            client.log_artifacts(run.run_id, folder, "model")
            for figure, value in figures.items():
                client.log_metric(run.run_id, figure, value)
            report = Report.model_validate_json(files["report.json"]) if "report.json" in files else None
            for setting, value in report.provenance.settings.items() if report else ():
                client.log_param(run.run_id, setting, value)
            client.set_terminated(run.run_id)
            tags |= links | {figure: str(value) for figure, value in figures.items()}
            ours = _retry(client.create_model_version, name, f"{run.artifact_uri}/model", run.run_id, tags)
            # MLflow cannot refuse a duplicate. Of those who register the same bytes at once, the lowest number stays.
            if str(self._entry(manifest.target, manifest.version).version) != str(ours.version):
                client.delete_model_version(name, ours.version)
                client.delete_run(run.run_id)

    def _link(self, training_run: str) -> str:
        """A description, in Markdown, that leads to the training run if this server has it."""
        with _suppress_codes("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            info = self._client.get_run(training_run).info
            return f"Built from [the training run](#/experiments/{info.experiment_id}/runs/{info.run_id})."
        return f"Built from the training run `{training_run.replace('`', '')}`."

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "npu-gate")
        if self._client.get_experiment_by_name(name) is None:
            with _suppress_codes("RESOURCE_ALREADY_EXISTS"):
                self._client.create_experiment(name)
        experiment: Any = self._client.get_experiment_by_name(name)
        return str(experiment.experiment_id)

    def _read(self, manifest: Manifest, name: str) -> bytes | None:
        run_id = self._entry(manifest.target, manifest.version).run_id
        with store_errors("download from", self.location), tempfile.TemporaryDirectory(prefix="npu-gate-") as folder:
            return Path(self._client.download_artifacts(run_id, f"model/{name}", folder)).read_bytes()

    def _swap_latest(self, target: str, expected: Latest | None, latest: Latest) -> bool:
        """MLflow has no conditional write, so this can only look just before it writes."""
        name, number = self._model(target), str(self._entry(target, latest.version).version)
        if self.latest(target) != expected:
            return False
        with store_errors("publish to", self.location):
            _retry(self._client.set_registered_model_alias, name, ALIAS, number)
            _retry(self._client.set_registered_model_tag, name, _LATEST, latest.model_dump_json())
        return True

    def _model(self, target: str) -> str:
        return f"{self._name}.{safe_name(target)}"

    def _entries(self, target: str, version: str | None = None) -> list[Any]:
        """The model versions that we made, the oldest first."""
        query = f"name = '{self._model(target)}'" + (f" AND tags.`{_SHA256}` = '{version}'" if version else "")
        with store_errors("read", self.location):
            entries = _all(self._client.search_model_versions, query)
        return sorted((entry for entry in entries if _SHA256 in entry.tags), key=lambda entry: int(entry.version))

    def _entry(self, target: str, version: str) -> Any:
        with store_errors("find the version in", self.location):
            return self._entries(target, version)[0]

    def _parse(self, entry: Any) -> Manifest:
        return Manifest.parse(entry.tags.get(_MANIFEST, ""), f"The manifest of models:/{entry.name}/{entry.version}")


def _all(search: Callable[..., Any], query: str) -> list[Any]:
    pages = [search(query)]
    while pages[-1].token:
        pages.append(search(query, page_token=pages[-1].token))
    return [item for page in pages for item in page]


def _retry(write: Callable[..., Any], *arguments: object) -> Any:
    """When publishers race for a version's number or a new row, MLflow's database refuses all but one."""
    for _ in range(_ATTEMPTS - 1):
        with _suppress_codes("INTERNAL_ERROR", "BAD_REQUEST"):
            return write(*arguments)
    return write(*arguments)


@contextmanager
def _suppress_codes(*codes: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if getattr(error, "error_code", None) not in codes:
            raise
