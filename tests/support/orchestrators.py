"""A private Airflow, and what the local Kubeflow runner leaves behind."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from tests.support.command import BIN
from tests.support.models import classifier
from tests.support.servers import QUIET, ROOT

PATH = f"{BIN}{os.pathsep}{os.environ['PATH']}"
BUDGET = "16KiB"


def model_file(*, fits):
    """A generated model, which either fits `BUDGET` of SRAM on any U55 or is far from it."""
    path = Path(os.environ["NPU_GATE_CACHE"], "fits.tflite" if fits else "too_big.tflite")
    path.write_bytes(classifier(size=12 if fits else 80))
    return path


class Airflow:
    def __init__(self, home):
        self.home = home
        self.environment = QUIET | {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "false", "PATH": PATH}
        (home / "dags").mkdir(parents=True)
        shutil.copy(ROOT / "pipelines/airflow_dag.py", home / "dags")
        done = self.run("db", "migrate")
        assert done.returncode == 0, done.stdout

    def run(self, *words, **environment):
        return subprocess.run(
            [BIN / "airflow", *words],
            env=os.environ | self.environment | environment,
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1200,
        )

    def test(self, dag_id, params=None, **environment):
        return self.run("dags", "test", dag_id, "--conf", json.dumps(params or {}, default=str), **environment)

    def query(self, sql):
        """`:run` stands for the last run."""
        with closing(sqlite3.connect(self.home / "airflow.db")) as database:
            (run,) = database.execute("select run_id from dag_run order by id desc").fetchone()
            return database.execute(sql, {"run": run}).fetchall()

    def tasks(self):
        """The last run's states and numbers of tries, by task and map index."""
        rows = self.query("select task_id, map_index, state, try_number from task_instance where run_id = :run")
        return {name if index < 0 else (name, index): (state, tries) for name, index, state, tries in rows}

    def xcom(self, task_id, key="return_value"):
        rows = self.query("select task_id, key, value from xcom where run_id = :run order by map_index")
        return [json.loads(value) for task, name, value in rows if (task, name) == (task_id, key)]


def kubeflow_steps(root):
    """The folders of the steps that succeeded, by the step's name."""
    return {path.parent.name: path.parent for path in root.rglob("executor_output.json")}
