"""Runs the commands and examples of the manual's pages that need no server, in the order shown."""

import re
from pathlib import Path

import pytest

from npu_gate.settings import OPTIONS
from npu_gate.settings.reference import with_current_tables
from tests.support.models import classifier, labelled_samples
from tests.support.pages import anchors, code_blocks, run_example

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUNNABLE = (
    "../README.md",
    "getting-started.md",
    "configuration.md",
    "compression.md",
    "internals/scheduler.md#algebraic-rewrites",
    "internals/simulator.md#counting-from-the-command-stream",
    "internals/simulator.md#the-weight-codec",
)


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_examples_run(page, saved, tmp_path):
    saved(classifier(), "model.tflite")
    for seed, name in enumerate(("calibration.npz", "evaluation.npz")):
        saved(labelled_samples(classifier(), seed=seed), name)
    blocks = [(language, text) for language, text in code_blocks(page) if language in ("sh", "python", "yaml")]
    assert blocks
    for language, text in blocks:
        if language == "yaml":
            saved(text.encode(), text.split()[1])
        elif not text.startswith("make "):  # CI itself runs those
            run_example(text, language, tmp_path)


def test_every_setting_is_documented_as_the_command_describes_it():
    page = (ROOT / "docs/configuration.md").read_text()
    assert page == with_current_tables(page), "run `make generated`"
    assert all(f"| `{name}` |" in page for name in OPTIONS)


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for link, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name} links to {link}"
            assert not anchor or anchor in anchors(target.read_text()), f"{page.name} links to {link}#{anchor}"
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []
