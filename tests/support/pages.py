"""The examples in a page of the manual."""

import os
import re
import subprocess
import sys
from itertools import count

from tests.support.orchestrators import PATH
from tests.support.servers import ROOT


def anchors(text):
    """Each heading's anchor, as GitHub spells it, with its level and its place in the text."""
    prose, found = re.sub(r"(?ms)^```.*?^```", lambda block: " " * len(block[0]), text), {}
    for heading in re.finditer(r"(?m)^(#+) (.*)", prose):
        name = re.sub(r"[^\w\- ]", "", heading[2].lower()).replace(" ", "-")
        unique = next(anchor for n in count() if (anchor := f"{name}-{n}" if n else name) not in found)
        found[unique] = len(heading[1]), heading.start()
    return found


def code_blocks(page):
    """The language and the text of each block in a page, or in the section that "page.md#anchor" names."""
    name, _, anchor = page.partition("#")
    text = (ROOT / "docs" / name).read_text(encoding="utf-8")
    if anchor:
        level, start = (headings := anchors(text))[anchor]
        text = text[start : next((at for depth, at in headings.values() if at > start and depth <= level), None)]
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text)


def examples(page, language):
    found = [text for written_in, text in code_blocks(page) if written_in == language]
    assert found
    return found


def run_example(text, language, folder):
    """Python runs from a file, since Kubeflow reads a component's source."""
    script = folder / ("example.sh" if language == "sh" else "example.py")
    script.write_text(text)
    command = ["bash", "-e", script] if language == "sh" else [sys.executable, script]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": PATH}, capture_output=True, text=True)
    assert done.returncode == 0, f"{text}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done
