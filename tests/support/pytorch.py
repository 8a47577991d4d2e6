"""The environment that .ci/tools/torch installs. npu-gate's own has no PyTorch."""

import sysconfig
from pathlib import Path

from tests.support.corpus import require

_ENVIRONMENT = Path(__file__).parents[2] / ".tools/torch"


def torch_python():
    require((_ENVIRONMENT / "complete").exists(), "PyTorch, which .ci/tools/torch installs")
    return _ENVIRONMENT / "bin/python"


def torch_path(folder):
    """Fills a folder for PYTHONPATH that adds PyTorch to this environment, and hides none of its packages."""
    [packages] = torch_python().parents[1].glob("lib/*/site-packages")
    folder.mkdir()
    for entry in packages.iterdir():
        if entry.suffix != ".dist-info" and not Path(sysconfig.get_path("purelib"), entry.name).exists():
            (folder / entry.name).symlink_to(entry)
    return str(folder)
