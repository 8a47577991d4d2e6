"""The same job through the CLI, Python, Kubeflow's local runner and `airflow dags test`, each with an empty cache."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks._shared import BIN, corpus, header, row, timed

MODELS = {"small": "mlperf_kws_int8", "large": "mobilenet_v2_224_int8"}
SETTINGS = {"target": "ethos-u55-256", "search": "off", "publish": "registry"}
PYTHON = "import sys, npu_gate; npu_gate.run(sys.argv[1], 'out', npu_gate.Settings.from_text(sys.argv[2]))"
KUBEFLOW = """import sys
from kfp import local
from npu_gate.kubeflow import gate_pipeline
local.init(local.SubprocessRunner(use_venv=False))
gate_pipeline(model=sys.argv[1], config=sys.argv[2])"""
ONE_TASK = """from airflow.sdk import DAG, task
with DAG("one_task"):
    task(lambda: None, task_id="nothing")()"""
PARSING = """import time
from airflow.sdk import DAG, Asset, BaseOperator
start = time.process_time()
from npu_gate.airflow import gate_group
print(time.process_time() - start)"""


def run(*command):
    timing = timed(*command)
    if timing.status:
        sys.exit(timing.said[-3000:])
    return timing


def commands(model):
    options, config = [f"--{name}={value}" for name, value in SETTINGS.items()], json.dumps(SETTINGS)
    params = {"model": str(model), "workdir": "work", "target": SETTINGS["target"], "config": SETTINGS}
    return {
        "CLI": [BIN / "npu-gate", "run", model, *options],
        "Python": [sys.executable, "-c", PYTHON, model, config],
        "Kubeflow": [sys.executable, "-c", KUBEFLOW, model, config],
        "Airflow": [BIN / "airflow", "dags", "test", "npu_gate_example", "--conf", json.dumps(params)],
    }


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(AIRFLOW_HOME=home, AIRFLOW__CORE__LOAD_EXAMPLES="false", PATH=f"{BIN}:{os.environ['PATH']}")
        dags = Path(home, "dags")
        dags.mkdir()
        shutil.copy(Path(__file__).parents[1] / "pipelines/airflow_dag.py", dags)
        (dags / "one_task.py").write_text(ONE_TASK)
        run(BIN / "airflow", "db", "migrate")
        header("Model", "Through", "Wall, s", "CPU, s", "CPU over the CLI, s")
        for size, name in MODELS.items():
            timings = {way: run(*words) for way, words in commands(corpus() / f"models/{name}.tflite").items()}
            for way, timing in timings.items():
                extra = "" if way == "CLI" else f"{timing.cpu_s - timings['CLI'].cpu_s:+.1f}"
                row(f"{name} ({size})", way, f"{timing.wall_s:.1f}", f"{timing.cpu_s:.1f}", extra)
        floor = run(BIN / "airflow", "dags", "test", "one_task")
        print(f"\nA DAG of one task that does nothing: {floor.wall_s:.1f} s, {floor.cpu_s:.1f} s of CPU.")
        parsing_s = float(run(sys.executable, "-c", PARSING).said.split()[-1])
        print(f"Importing the operators after Airflow's SDK: {parsing_s:.3f} s of CPU.")


if __name__ == "__main__":
    main()
