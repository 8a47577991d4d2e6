"""What was checked, against what, and how to make the same bytes again."""

import shlex

from npu_gate.report import wording
from npu_gate.report.html.accuracy import accuracy_details
from npu_gate.report.html.gains import changed
from npu_gate.report.html.markup import Markup, facts, section, table, tag
from npu_gate.report.model import Memory, Report


def checks_section(report: Report) -> Markup:
    accuracy, verification, pairs = report.accuracy, report.verification, []
    if accuracy:
        drop, error, snr = accuracy.drop, accuracy.drop_error or 0, accuracy.snr_db
        pairs = [
            ("Accuracy", accuracy.sentence()),
            ("Drop", "" if drop is None else f"{accuracy.format_drop(drop)}, with a standard error of {error:.2g}"),
            ("Same answer", "" if accuracy.agreement is None else f"on {accuracy.agreement:.2f}% of the samples"),
            ("Signal to noise", "" if snr is None else f"{snr:.1f} dB against the model as given"),
            ("Measured on", f"the {accuracy.measured_on}"),
        ]
    # Reports of npu-gate 0.1 have no list of proofs to give the summary.
    simulation = [("Simulation", "" if report.proofs else verification.summary), ("Cause", verification.cause or "")]
    unmeasured = [("Accuracy", "Not measured: there was no evaluation data.")]
    return section("Accuracy and verification", facts([*(pairs or unmeasured), *simulation]), accuracy_details(report))


def baseline_section(report: Report) -> Markup | None:
    baseline = report.baseline
    if baseline is None:
        return None
    if baseline.version is None:
        return section("Change from the baseline", tag("p", f"This is the first release at {baseline.location}."))
    rows = [
        [
            wording.TITLES.get(c.figure, c.figure),
            wording.rounded(c.figure, c.before),
            changed(c.figure, c.before, c.after),
        ]
        for c in baseline.changes
    ]
    about = (
        tag("p", f"Version {baseline.version} at {baseline.location}."),
        tag("ul", (tag("li", d) for d in baseline.differences)),
    )
    compared = table(["Figure", "Baseline", "Now"], rows, "<>>")
    return section("Change from the baseline", tag("div.split", compared, tag("div", about)))


def provenance_section(report: Report) -> Markup:
    provenance, target, arguments = report.provenance, report.target, report.compiler.arguments
    source = provenance.source
    return section(
        "Provenance",
        facts(
            [
                ("Source", [f"{source.name} ({source.format}) ", tag("code", source.sha256)]),
                ("Compiled file", tag("code", report.sha256)),
                ("Evaluation data", report.accuracy and tag("code", report.accuracy.data_sha256)),
                ("Compiler", f"Vela {report.compiler.version}"),
                (
                    "To compile again",
                    tag("code", shlex.join(["vela", "model.tflite", *arguments])) if arguments else "",
                ),
                ("System", f"{target.npu}, {target.system_config}, {target.memory_mode}"),
                *((f"{memory.name} on {memory.port}", _memory(memory)) for memory in target.memories),
                ("Target's source", target.source),
                ("Cycles from", report.estimate.method),
                ("Versions", ", ".join(f"{tool} {version}" for tool, version in provenance.versions.items())),
                ("Settings", [tag("div", tag("code", f"{k}: {v}")) for k, v in provenance.settings.items()]),
            ]
        ),
    )


def _memory(memory: Memory) -> str:
    timing = ", ".join(f"{key.replace('_', ' ')} {value:g}" for key, value in memory.timing.items())
    return f"Holds the {wording.listed(list(memory.holds))}; {timing}" if memory.holds else ""
