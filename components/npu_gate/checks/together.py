"""The proofs about several models on one chip, worked out from their verdicts and their compiled files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from npu_core.estimate.cpu import has_helium
from npu_core.estimate.runtime import arena_need, planned_state, shared_arena_bytes
from npu_core.support.integers import round_up
from npu_core.target import Target
from npu_core.vela.compiled import CompiledModel, read_compiled
from npu_gate.budgets import RESOURCES
from npu_gate.checks.limits import violation_of
from npu_gate.firmware import BundledModel, joint_bundle_files
from npu_gate.report.model import Blame, Budget, Figures, Proof, Report, Violation
from npu_gate.report.model.boot import Boot
from npu_gate.report.model.product import Member, Product
from npu_gate.report.wording import rounded
from npu_gate.workspace.context import Context
from npu_gate.workspace.output import sha256

# An arena's size is rounded up to a cache line, so a sum of parts may fall short of it by that much.
_ROUNDING_BYTES = 32


@dataclass(frozen=True)
class JudgedModel:
    """One model of a product, with its own verdict."""

    name: str
    report: Report
    data: bytes
    """The file that ships."""
    source: bytes | None
    """The model that Vela was given."""


def lasting_bytes(compiled: CompiledModel, target: Target, arena_bytes: int) -> int:
    """The part of a model's arena that no other model can use. Only TFLM lets models share the rest."""
    if target.firmware.runtime != "tflm":
        return arena_bytes
    saved = sum(round_up(len(span), _ROUNDING_BYTES) for span in planned_state(compiled))
    return arena_need(compiled, has_helium=has_helium(target.cpu)).lasting_bytes + saved + _ROUNDING_BYTES


def judge_together(models: Sequence[JudgedModel], context: Context) -> tuple[Product, dict[str, bytes]]:
    """The joint verdict and, on a pass, the joint bundle."""
    settings, target = context.settings, context.named_target
    members = tuple(
        Member(
            model=m.name,
            sha256=m.report.sha256,
            runs_per_frame=settings.runs_per_frame.get(m.name, 1),
            symbol_prefix=_symbol(m.name, settings.symbol_prefix),
        )
        for m in models
    )
    arena_bytes = _arena_bytes(models, target)
    figures = _figures([model.report for model in models], members, arena_bytes)
    budgets = _budgets([model.report for model in models], figures)
    over = [
        violation_of(b, "A model has no estimate.", _blame(b.budget, models, members)) for b in budgets if not b.met
    ]
    alone = [
        Violation(budget="models", message=f"{m.name} does not pass alone.") for m in models if not m.report.passed
    ]
    proofs = [
        _proof("models", "Each model passes alone.", "Each has its own report.", alone),
        _proof("budgets", "The models together are within every budget.", "Flash and time add up.", over),
    ]
    violations, bundle, boot = [*alone, *over], dict[str, bytes](), None
    if not violations and target.firmware.runtime == "tflm":
        bundle = _bundle(models, members, arena_bytes, context)
        if boot := _boot(bundle, context):
            failed = [] if boot.passed else [Violation(budget="boot", message=boot.summary)]
            proofs.append(_proof("boot", "The joint bundle boots.", boot.summary, failed, "boot" in settings.waived))
            violations += [] if "boot" in settings.waived else failed
    bundle = {} if violations else bundle
    product = Product(
        passed=not violations,
        target=target.name,
        members=members,
        figures=figures,
        arena_bytes=arena_bytes,
        budgets=tuple(budgets),
        violations=tuple(violations),
        proofs=tuple(proofs),
        boot=boot,
        artifacts={name: sha256(data) for name, data in bundle.items()},
    )
    return product, bundle


def _symbol(name: str, bundle_prefix: str) -> str:
    symbol = re.sub(r"[^a-z0-9]+", "_", name.lower())
    return symbol if symbol[0].isalpha() and symbol != bundle_prefix else f"{bundle_prefix}_{symbol}"


def _arena_bytes(models: Sequence[JudgedModel], target: Target) -> int:
    if target.firmware.runtime != "tflm":
        return sum(model.report.memory.arena_bytes for model in models)
    compiled, helium = [read_compiled(model.data) for model in models], has_helium(target.cpu)
    # The user may have allowed the runtime more than it is estimated to need.
    added = sum(
        max(model.report.memory.arena_bytes - arena_need(parts, has_helium=helium).arena_bytes, 0)
        for model, parts in zip(models, compiled, strict=True)
    )
    return shared_arena_bytes(compiled, has_helium=helium) + added


def _figures(reports: Sequence[Report], members: Sequence[Member], arena_bytes: int) -> Figures:
    used = {"Sram": max(report.memory.cache_bytes for report in reports), "Dram": 0}
    used[reports[0].target.arena] += arena_bytes
    for report in (report for report in reports if report.target.constants in used):
        used[report.target.constants] += report.figures.flash_bytes
    totals: dict[str, float | None] = {}
    for kind in RESOURCES.values():
        parts = [getattr(report.figures, kind.figure) for report in reports]
        runs = [member.runs_per_frame if kind.is_estimate else 1 for member in members]
        totals[kind.figure] = None if None in parts else sum(p * n for p, n in zip(parts, runs, strict=True))
    return Figures.model_validate(totals | {"sram_bytes": used["Sram"], "dram_bytes": used["Dram"]})


def _budgets(reports: Sequence[Report], figures: Figures) -> list[Budget]:
    """The limits that the models were each held to, now on all of them."""
    resources = {kind.figure for kind in RESOURCES.values()}
    limits = [b for report in reports for b in report.budgets if b.origin != "baseline" and b.budget in resources]
    tightest = {budget.budget: budget for budget in sorted(limits, key=lambda budget: -budget.limit)}
    return [
        Budget(budget=name, limit=budget.limit, actual=getattr(figures, name), origin=budget.origin)
        for name, budget in sorted(tightest.items())
    ]


def _blame(figure: str, models: Sequence[JudgedModel], members: Sequence[Member]) -> list[Blame]:
    return [
        Blame(
            name=model.name,
            detail=f"{rounded(figure, getattr(model.report.figures, figure))} alone"
            + f", run {member.runs_per_frame} times" * (member.runs_per_frame > 1),
        )
        for model, member in zip(models, members, strict=True)
    ]


def _proof(name: str, claim: str, evidence: str, violations: Sequence[Violation], is_waived: bool = False) -> Proof:
    said = " ".join(violation.message for violation in violations) or evidence
    return Proof(
        name=name,
        claim=claim,
        status="proved" if not violations else "waived" if is_waived else "failed",
        evidence=said,
    )


def _bundle(
    models: Sequence[JudgedModel], members: Sequence[Member], arena_bytes: int, context: Context
) -> dict[str, bytes]:
    """The bundle with its own copy of each compiled file, so that it can be published and booted by itself."""
    bundled = [
        BundledModel(
            member.symbol_prefix, model.data, model.report, model.source, f"firmware/{member.symbol_prefix}_vela.tflite"
        )
        for model, member in zip(models, members, strict=True)
    ]
    is_raw = context.named_target.firmware.flashes_raw_model
    files = joint_bundle_files(
        bundled, context.settings.symbol_prefix, flashes_raw_model=is_raw, arena_bytes=arena_bytes
    )
    return files | {model.file: model.data for model in bundled}


def _boot(bundle: dict[str, bytes], context: Context) -> Boot | None:
    settings = context.settings
    if settings.runtime_source is None:
        return None
    from npu_gate.boot.library import RuntimeSource
    from npu_gate.boot.session import boot_files

    return boot_files(
        bundle, RuntimeSource.at(context.local(settings.runtime_source)), context.cache, settings.boot_timeout
    )
