"""What a run of several builds does for all of them at once: before their searches, and after their gates."""

from collections.abc import Mapping, Sequence

from npu_core.support.errors import InputError, NpuGateError
from npu_core.support.suggest import suggest
from npu_gate.pipeline.build import run_stages
from npu_gate.report.model import Report
from npu_gate.report.model.product import Product
from npu_gate.settings import Settings
from npu_gate.workspace.artifact import MODEL, ModelArtifact, sha256
from npu_gate.workspace.branches import PRODUCT, Branch, product_branches
from npu_gate.workspace.context import Context
from npu_gate.workspace.output import OutputFolder
from npu_gate.workspace.summary import TOGETHER, Result, Verdict, combine, write_summary


def check_together(models: Sequence[str], settings: Settings) -> None:
    if settings.together and len(models) < 2:
        raise InputError("--together shares the budgets among several models. Give two or more, or leave it out.")
    if settings.together and PRODUCT in map(str.casefold, models):
        raise InputError(f"With --together, the name {PRODUCT!r} is the product's. Rename that model.")
    for name in settings.runs_per_frame.keys() - {*models}:
        raise InputError(f"--runs-per-frame names no model {name!r}. {suggest(name, models)}")


def quantise_all(
    models: Mapping[str, object], branches: Sequence[Branch], context: Context, settings: Settings
) -> dict[str, ModelArtifact]:
    """Each model, quantised once for all targets and, with `--together`, given its share of each target."""
    works = {name: run_stages(str(model), context, ["quantise"]).artifact for name, model in models.items()}
    for branch in product_branches(branches) if settings.together else ():
        from npu_gate.pipeline.shares import with_shares

        try:
            works = with_shares(works, context.changed(branch.narrow(settings)))
        except NpuGateError:
            if branch.required:  # an optional target's own branches will meet the error, and report it
                raise
    return works


def conclude(
    results: Sequence[tuple[Branch, Result]], out: OutputFolder, context: Context, settings: Settings
) -> Verdict:
    """The verdict on a run whose branches are in `out`, to which it adds the summary and any joint bundle."""
    joint: list[tuple[Branch, Result]] = []
    for product in product_branches([branch for branch, _ in results]) if settings.together else ():
        own = [(branch, result) for branch, result in results if branch.target == product.target]
        judged = [(branch, result) for branch, result in own if isinstance(result, Report)]
        if len(judged) < len(own):
            joint.append((product, "One of the models ended in an error."))
        else:
            joint.append((product, _judge(judged, out, product, context.changed(product.narrow(settings)))))
    verdict = combine([*results, *joint])
    write_summary(out, verdict)
    return verdict


def _judge(judged: Sequence[tuple[Branch, Report]], out: OutputFolder, product: Branch, context: Context) -> Product:
    from npu_gate.checks.together import JudgedModel, judge_together

    models = []
    for branch, report in judged:
        folder = out.within(branch.folder)
        data = folder.read(report.file) or b""
        if sha256(data) != report.sha256:
            raise InputError(f"{branch.folder}/{report.file} is not the file that the gate judged. Run the gate again.")
        models.append(JudgedModel(branch.model, report, data, folder.read(MODEL)))
    verdict, bundle = judge_together(models, context)
    if product.folder:
        out.adopt(product.folder)
    out.within(product.folder).add(bundle | {TOGETHER: verdict.to_json().encode()})
    return verdict
