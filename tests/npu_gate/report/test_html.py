import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_gate
from npu_gate.report.html import render_html
from npu_gate.report.html.charts import MAX_COLUMNS, Axis, Column, Dot, Rule, column_chart, scatter_chart
from npu_gate.report.html.gains import compression_section
from npu_gate.report.html.markup import tag
from npu_gate.report.model import Budget, Point
from npu_gate.report.wording import figure_rows
from tests.support.corpus import require
from tests.support.models import classifier, with_cpu_operator
from tests.support.reports import awkward_report, deepened, full_report, judged


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for found, attributes in self.elements if found == name]


def test_the_verdict_and_the_headroom_come_first_and_every_section_follows():
    report = full_report()
    page = render_html(report)
    assert page.index(">Passed with 1 waiver<") < page.index(" spare") < page.index("<h2>")
    assert re.findall("<h2>(.*?)</h2>", page) == [
        "Advice",
        "Proofs",
        "For the firmware",
        "SRAM over time",
        "Cycles per layer",
        "Builds to choose from",
        "What each stage gained",
        "Compression",
        "Bits per weight",
        "Accuracy and verification",
        "Change from the baseline",
        "Notes",
        "Layers",
        "Provenance",
    ]
    for fact in (report.sha256, f"{report.figures.cycles:,}", "−50.0%", report.memory.peak_tensors[0].name):
        assert fact in Page(page).text
    assert [dot["class"] for dot in Page(page).all("circle")].count("chosen") == 1


def test_it_gives_the_arena_the_operators_the_bundle_and_the_waivers():
    report = judged(with_cpu_operator())
    text = Page(render_html(report)).text
    assert f"{report.memory.arena_bytes:,} bytes in SRAM" in text and "model_resolver.h" in text
    assert "ethos-u, DEQUANTIZE, FLOOR, QUANTIZE" in text and "Waived simulation" in text


@pytest.mark.parametrize(
    ("limit", "remark"),
    [(0.123456 + 1e-9, "at the limit"), (0.123457, "0.000001 ms spare"), (1234.5, "1,200 ms spare")],
)
def test_latency_is_an_estimate_with_two_digits(limit, remark):
    report = full_report().model_copy(update={"budgets": (Budget(budget="latency_ms", limit=limit, actual=0.123456),)})
    (row,) = [row for row in figure_rows(report) if row.title == "Latency (est.)"]
    assert (row.value, row.remark) == ("0.12 ms", remark)


def test_the_compression_chart_plots_the_figure_that_is_over_its_budget():
    report = full_report()
    size = report.figures.flash_bytes
    points = tuple(
        Point(
            label=f"way {n}",
            figures=report.figures.model_copy(update={"flash_bytes": size * n, "accuracy": 90.0 + n}),
            stock=n == 3,
            chosen=n == 1,
        )
        for n in (3, 2, 1)
    )
    changes = {"compression": report.compression.model_copy(update={"frontier": points})}
    changes["budgets"] = (Budget(budget="flash_bytes", limit=size + 1, actual=size),)
    chart = Page(compression_section(report.model_copy(update=changes)))
    assert chart.all("svg")[0]["aria-label"] == "Accuracy against Flash"
    assert "limit " in chart.text and chart.text.count("3, chosen") == 2


def test_the_summary_names_the_model_marks_the_failing_cell_and_is_linked(saved, tmp_path):
    settings = npu_gate.Settings.of(target="ethos-u55-128,ethos-u65-256", search="off", max_dram=0)
    npu_gate.run(saved(classifier(), "digits.tflite"), tmp_path / "out", settings, check=False)
    summary = (tmp_path / "out/report.html").read_text()
    assert "digits.tflite on ethos-u65-256" in summary and summary.count('<b class="over">') == 1
    for (link,) in (Page(page.read_text()).all("a") for page in tmp_path.glob("out/*/report.html")):
        assert link["href"] == "../report.html"


def test_names_stay_text_and_nothing_is_fetched():
    report = awkward_report()
    page = Page(render_html(report))
    assert not any(page.all(name) for name in ("script", "img", "link", "a", "iframe"))
    assert not any(key.startswith("on") or key in ("src", "href") for _, found in page.elements for key in found)
    assert "<b>&.tflite" in page.text and "</title></svg>" in page.text
    assert not {"\x1b", "\u202e"} & set(page.text)
    assert all(violation.message in page.text for violation in report.violations)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(st.sampled_from("<>&\"'=/ a;#")))
def test_any_text_comes_back_from_an_element_and_an_attribute(text):
    page = Page(tag("p", text, title=text))
    assert (page.elements, page.text) == ([("p", {"title": text})], text)


def test_a_deep_model_keeps_its_peaks_in_a_bounded_chart():
    page = render_html(deepened(full_report(), 2000))
    for chart in re.findall("<svg.*?</svg>", page)[:2]:
        assert chart.count("<g>") <= MAX_COLUMNS and "needle" in chart
    assert page.count("/conv</code>") >= 1999 and len(page) < 700_000


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 2**33), min_size=1, max_size=6), st.integers(0, 2**34), st.booleans())
def test_every_mark_is_inside_its_chart(values, limit, binary):
    axis, rules = Axis("size", binary), [Rule(limit, "limit")]
    dots = [Dot(x, y, "other", "") for x, y in zip(values, reversed(values), strict=True)]
    columns = [Column({"compute": value}, "") for value in values]
    page = Page(scatter_chart(dots, axis, axis, rules, rules) + column_chart(columns, "layer", axis, rules))
    for _, attributes in page.elements:
        assert all(0 <= float(attributes.get(key, "0").removesuffix("%")) <= 100 for key in ("x", "cx", "x1"))
        assert all(0 <= float(attributes.get(key, 0)) <= 300 for key in ("y", "cy", "y1", "height"))


def test_a_report_with_almost_nothing_known_is_still_a_page():
    report = full_report()
    unknown = dict.fromkeys(("original", "drop", "drop_error", "agreement", "snr_db"))
    bare = {
        "layers": (),
        "stages": (),
        "schedule": None,
        "figures": report.figures.model_copy(update={"cycles": None, "latency_ms": None}),
        "memory": report.memory.model_copy(update={"timeline": (), "peak_tensors": ()}),
        "accuracy": report.accuracy.model_copy(update=unknown),
    }
    text = Page(render_html(report.model_copy(update=bare))).text
    assert "unknown" in text and "None" not in text


def browse(file, *options):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync" + " --no-sandbox" * (os.geteuid() == 0)
    browser = require(shutil.which("chromium"), "chromium")
    command = [browser, *flags.split(), *options, f"--user-data-dir={file.parent}/profile", file.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


MEASURE = """
const page = frame.contentDocument;
page.querySelectorAll("details").forEach(details => details.open = true);
const box = element => element.getBoundingClientRect();
const inside = (inner, outer) => inner.left >= outer.left - 1 && inner.right <= outer.right + 1
    && inner.top >= outer.top - 1 && inner.bottom <= outer.bottom + 1;
document.body.textContent = JSON.stringify({
    sideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    verdict: getComputedStyle(page.querySelector("header strong")).backgroundColor,
    charts: [...page.querySelectorAll("svg")].filter(chart => box(chart).height > 80).length,
    clipped: [...page.querySelectorAll("svg text")].filter(t => !inside(box(t), box(t.closest(".chart")))).length,
    tiny: [...page.querySelectorAll("svg text")].filter(t => box(t).height < 11).length,
    active: page.querySelectorAll("script, img").length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
});
"""


@pytest.mark.integration
@pytest.mark.parametrize(
    ("make", "width", "charts"),
    [
        (full_report, 1200, 4),
        (full_report, 360, 4),
        (awkward_report, 400, 3),
        (lambda: deepened(full_report(), 2000), 900, 4),
    ],
)
def test_a_browser_lays_it_out_in_a_sandboxed_frame(make, width, charts, tmp_path):
    report = make()
    (tmp_path / "viewer.html").write_text(
        f'<meta charset="utf-8"><iframe id="frame" sandbox="allow-same-origin" width="{width}" height="800" '
        f'srcdoc="{html.escape(render_html(report))}"></iframe><script>onload = () => {{{MEASURE}}}</script>',
        encoding="utf-8",
    )
    shown = browse(tmp_path / "viewer.html", "--dump-dom")
    assert json.loads(re.search("<body>(.*)</body>", shown)[1]) == {
        "sideways": False,
        "verdict": "rgb(154, 98, 0)" if report.passed else "rgb(194, 47, 47)",
        "charts": charts,
        "clipped": 0,
        "tiny": 0,
        "active": 0,
        "fetched": 0,
    }


@pytest.mark.integration
def test_it_prints_with_every_layer_and_no_number_cut(tmp_path):
    report = deepened(full_report(), 30)
    layers = tuple(
        x.model_copy(update={"name": f"{'long_scope/' * 6}{n}", "cycles": 123_456_000 + n})
        for n, x in enumerate(report.layers)
    )
    (tmp_path / "report.html").write_text(render_html(report.model_copy(update={"layers": layers})), encoding="utf-8")
    browse(tmp_path / "report.html", f"--print-to-pdf={tmp_path}/report.pdf")
    reader = require(shutil.which("pdftotext"), "pdftotext")
    text = subprocess.run(
        [reader, "-layout", tmp_path / "report.pdf", "-"], capture_output=True, text=True, check=True
    ).stdout
    for layer in layers:
        assert len(re.findall(rf"{layer.cycles:,} .* 3\.3%$", text, re.MULTILINE)) >= 2
