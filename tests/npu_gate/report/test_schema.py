import json
from pathlib import Path

import jsonschema
import pytest

import npu_gate
from npu_gate.report.schema import report_schema
from tests.support.corpus import corpus_file
from tests.support.reports import awkward_report, full_report

PUBLISHED = Path(__file__).parents[3] / "docs/report.schema.json"


def vendors_report():
    model = corpus_file("precompiled/tflm_person_detect_vela.tflite")
    return npu_gate.gate(model, npu_gate.Settings.of(target="ethos-u55-256", verify=False), check=False)


def test_the_published_schema_is_current():
    hint = "Run: python -m npu_gate.report.schema > docs/report.schema.json"
    assert json.loads(PUBLISHED.read_text()) == json.loads(report_schema()), hint


@pytest.mark.parametrize("make", [full_report, awkward_report, vendors_report])
def test_real_reports_validate_and_one_without_a_verdict_does_not(make):
    schema, report = json.loads(PUBLISHED.read_text()), json.loads(make().to_json())
    jsonschema.validate(report, schema)
    del report["passed"]
    with pytest.raises(jsonschema.ValidationError, match="passed"):
        jsonschema.validate(report, schema)
