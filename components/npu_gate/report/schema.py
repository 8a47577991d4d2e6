"""The JSON Schema of report.json: `python -m npu_gate.report.schema > docs/report.schema.json`."""

import json

from npu_gate.report.model import Report


def report_schema() -> str:
    schema = Report.model_json_schema(mode="serialization") | {"title": "npu-gate report"}
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=1) + "\n"


if __name__ == "__main__":
    print(report_schema(), end="")
