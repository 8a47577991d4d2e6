"""Small torch.export archives, written without PyTorch."""

import json
import zipfile

import numpy as np

WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3)


def tensor_meta(*sizes, strides=None):
    strides = strides or [int(np.prod(sizes[axis + 1 :])) for axis in range(len(sizes))]
    numbers = {"sizes": sizes, "strides": strides}
    return {"dtype": 7, "storage_offset": {"as_int": 0}} | {k: [{"as_int": n} for n in v] for k, v in numbers.items()}


def pt2_entries(meta=None, **fields):
    """The entries of an archive of one linear layer."""
    x, w, y = ({"as_tensor": {"name": name}} for name in ("x", "w", "y"))
    inputs = [{"name": "input", "arg": x, "kind": 1}, {"name": "weight", "arg": w, "kind": 1}]
    node = {"target": "torch.ops.aten.linear.default", "inputs": inputs, "outputs": [y], "metadata": {}}
    values = {"x": tensor_meta(1, 3), "w": tensor_meta(2, 3), "y": tensor_meta(1, 2)}
    signature = {
        "input_specs": [{"parameter": {"arg": {"name": "w"}, "parameter_name": "w"}}, {"user_input": {"arg": x}}],
        "output_specs": [{"user_output": {"arg": y}}],
    }
    graph = {"inputs": [w, x], "outputs": [y], "nodes": [node], "tensor_values": values}
    program = {"graph_module": {"graph": graph, "signature": signature}, "range_constraints": {}}
    entry = {"path_name": "weight_0", "use_pickle": False, "tensor_meta": meta or values["w"], **fields}
    return {
        "archive_format": "pt2",
        "models/model.json": json.dumps(program | {"schema_version": {"major": 8, "minor": 20}}),
        "data/weights/model_weights_config.json": json.dumps({"config": {"w": entry}}),
        "data/weights/weight_0": WEIGHTS.tobytes(),
    }


def zipped(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(f"model/{name}", content)
    return path
