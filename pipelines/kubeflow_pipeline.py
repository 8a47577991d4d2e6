"""Trains a model, then takes it through npu-gate: train, quantise, compress, compile, gate, publish.

    python pipelines/kubeflow_pipeline.py --publish s3://models/digits --compile pipeline.yaml
    python pipelines/kubeflow_pipeline.py --publish ./registry      # runs here, without a cluster
    python pipelines/kubeflow_pipeline.py --framework pytorch       # trains in PyTorch, and hands on a .pt2 file

Training needs scikit-learn, so on a cluster set NPU_GATE_IMAGE to the full image. Training in PyTorch needs torch as
well: add it to the full image, and name the result in NPU_GATE_TRAINING_IMAGE. No other step needs it.
"""

import argparse
import os
from pathlib import Path

import yaml
from kfp import compiler, dsl, local
from kfp.dsl import Dataset, Model, Output

from npu_gate.demo import DEMO_SETTINGS
from npu_gate.kubeflow import IMAGE, gate_pipeline


@dsl.component(base_image=os.environ.get("NPU_GATE_TRAINING_IMAGE", IMAGE), install_kfp_package=False)
def train(framework: str, model: Output[Model], calibration: Output[Dataset], evaluation: Output[Dataset]):
    """Your own training goes here. An artifact may be a file, or a folder that holds one."""
    import shutil
    import tempfile
    from pathlib import Path

    from npu_gate import demo, demo_pytorch

    train_digits = {"numpy": demo.train_digits, "pytorch": demo_pytorch.train_digits}[framework]
    with tempfile.TemporaryDirectory() as folder:
        trained = train_digits(folder)
        files = (trained.model, trained.calibration, trained.evaluation)
        for file, artifact in zip(files, (model, calibration, evaluation), strict=True):
            Path(artifact.path).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, artifact.path)


@dsl.pipeline(name="train-and-release")
def train_and_release(config: str = yaml.safe_dump(DEMO_SETTINGS), framework: str = "numpy"):
    trained = train(framework=framework).outputs
    gate_pipeline(
        model=trained["model"], calibration=trained["calibration"], evaluation=trained["evaluation"], config=config
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--publish", metavar="URL", help="Where to publish on a pass.")
    parser.add_argument("--framework", choices=("numpy", "pytorch"), default="numpy", help="What to train with.")
    parser.add_argument("--search", default="full", help="full, vela or off.")
    parser.add_argument("--compile", metavar="FILE", type=Path, help="Write the pipeline for a cluster; run nothing.")
    arguments = parser.parse_args()
    config = yaml.safe_dump(DEMO_SETTINGS | {"publish": arguments.publish, "search": arguments.search})
    parameters = {"config": config, "framework": arguments.framework}
    if arguments.compile:
        compiler.Compiler().compile(train_and_release, str(arguments.compile), pipeline_parameters=parameters)
    else:
        local.init(runner=local.SubprocessRunner(use_venv=False))
        train_and_release(**parameters)


if __name__ == "__main__":
    main()
