"""Runs the commands and examples of the manual's pages that need no server, in the order shown."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from npu_gate.settings import OPTIONS
from npu_gate.settings.reference import with_current_tables
from tests.support.command import BIN
from tests.support.models import classifier, labelled_samples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TOPICS = ("getting-started", "configuration", "figures", "compression", "rewrites", "weight-codec", "stream-estimate")


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{topic}.md" for topic in TOPICS)])
def test_the_examples_run(page, saved, tmp_path):
    saved(classifier(), "model.tflite")
    for seed, name in enumerate(("calibration.npz", "evaluation.npz")):
        saved(labelled_samples(classifier(), seed=seed), name)
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    blocks = re.findall(r"^```(sh|python|yaml)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert blocks
    for language, text in blocks:
        if language == "yaml":
            saved(text.encode(), text.split()[1])
        elif text.startswith("def score("):
            saved(text.encode(), "mine.py")
            words = [
                "run",
                "model.tflite",
                "--target",
                "ethos-u55-128",
                "--search",
                "off",
                "--evaluation",
                "evaluation.npz",
            ]
            subprocess.run(
                [BIN / "npu-gate", *words, "--metric", "mine:score", "--min-accuracy", "99"], cwd=tmp_path, check=True
            )
        elif not text.startswith("make "):  # CI itself runs those
            program = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
            subprocess.run([*program, text], cwd=tmp_path, env=environment, check=True)


def test_every_setting_is_documented_as_the_command_describes_it():
    page = (ROOT / "docs/configuration.md").read_text()
    assert page == with_current_tables(page), "run `make generated`"
    assert all(f"| `{name}` |" in page for name in OPTIONS)


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for link in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
