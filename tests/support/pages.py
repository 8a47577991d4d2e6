"""The examples in a page of the manual."""

import os
import re
import subprocess
import sys

from tests.support.orchestrators import PATH
from tests.support.servers import ROOT


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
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
