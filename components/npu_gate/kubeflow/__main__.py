"""`python -m npu_gate.kubeflow DIR` writes the components and the pipeline as YAML, for the image NPU_GATE_IMAGE."""

import argparse
from pathlib import Path

from npu_gate import kubeflow


def write_yaml(folder: Path) -> None:
    definitions = {name: getattr(kubeflow, name) for name in (*kubeflow.COMPONENTS, "gate_pipeline")}
    from kfp.compiler import Compiler

    folder.mkdir(parents=True, exist_ok=True)
    for name, definition in definitions.items():
        Compiler().compile(definition, str(folder / f"{name}.yaml"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m npu_gate.kubeflow", description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    write_yaml(parser.parse_args().folder)
