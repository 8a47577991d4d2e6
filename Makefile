PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := tensorflow,onnx,kubeflow,airflow,s3,mlflow,demo,dev
# Without bytecode, each start of the command would compile numpy again.
export UV_COMPILE_BYTECODE := 1
export UV_SYSTEM_CERTS := 1

.PHONY: install demo test integration lint bench generated lock

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml requirements/all.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'uv>=0.14,<0.15'
	$(BIN)/uv pip install --quiet --python $(VENV) --constraint requirements/all.txt --editable '.[$(EXTRAS)]'
	$(BIN)/python -m compileall -q npu_core components
	touch $@

demo: install
	$(BIN)/npu-gate demo

test: install
	$(BIN)/pytest -q -n auto --dist worksteal

integration: install
	$(BIN)/pytest -q -n 2 --dist loadfile -m integration

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

generated: install
	$(BIN)/python -m npu_gate.report.schema > docs/report.schema.json
	$(BIN)/python -m npu_gate.settings.reference docs/configuration.md
	$(BIN)/python -m npu_gate.kubeflow pipelines/kubeflow

LOCK := $(BIN)/uv pip compile --quiet pyproject.toml --python-version 3.11 --universal --no-header --no-annotate
lock:
	$(LOCK) --all-extras --output-file requirements/all.txt
	$(LOCK) --constraint requirements/all.txt --output-file requirements/base.txt
