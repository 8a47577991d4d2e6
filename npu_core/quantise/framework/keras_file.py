"""Reads a Keras file's description of its model without Keras, and finds what in it would run code."""

import json
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import h5py

from npu_core.quantise.request import Request
from npu_core.support.errors import InputError

#: Classes that hold bytecode, load another model, or open a file that the model names.
_RUNS_CODE = {
    *("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "KerasLayer"),
    *("TextVectorization", "StringLookup", "IntegerLookup", "IndexLookup"),
}
#: The parts of Keras that only build models. Keras itself would import and call whatever a file names.
_KERAS_MODULE = re.compile(
    r"(tf_)?keras(\.src)?(\.(layers|models|engine|legacy\.layers|activations|initializers|regularizers|constraints"
    r"|ops|dtype_policies|mixed_precision|optimizers|losses|metrics)(\.\w+)*)?"
)
_WRAPPER_MODULE = re.compile(r"tensorflow_model_optimization\.python\.core\.(sparsity|clustering|quantization)\.[\w.]+")
#: What a Keras 2 model may call by name when it applies TensorFlow functions to its tensors.
_TENSOR_FUNCTION = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|signal|image|__operators__|quantization)\.\w+|abs|add|broadcast_to|cast"
    r"|clip_by_value|concat|convert_to_tensor|einsum|expand_dims|fill|gather|gather_nd|identity|norm|ones|ones_like"
    r"|pad|range|repeat|reshape|reverse|roll|shape|slice|space_to_batch_nd|batch_to_space|split|squeeze|stack"
    r"|stop_gradient|strided_slice|tensordot|tile|transpose|unstack|where|zeros|zeros_like)"
)
_HOST_OPERATION = re.compile(r"PyFunc|File|Reader|Dataset|Print|Debug|Summary|Rpc|Dump|Abort|ImmutableConst")
_CHECKPOINT_OPERATION = re.compile(r"Save|Restore|Checkpoint")


@dataclass(frozen=True)
class Description:
    config: dict[str, Any]
    is_keras_3: bool

    def objects(self) -> Iterator[dict[str, Any]]:
        """Every serialised layer, function, initialiser and the like."""
        pending: list[Any] = [self.config]
        while pending:
            item = pending.pop()
            if isinstance(item, dict):
                if "class_name" in item:
                    yield item
                pending.extend(item.values())
            elif isinstance(item, list):
                pending.extend(item)

    def has(self, class_prefix: str) -> bool:
        return any(class_name(item).startswith(class_prefix) for item in self.objects())


def class_name(item: dict[str, Any]) -> str:
    """The name of a class or function, without the package that it was registered under."""
    return str(item.get("config") if item["class_name"] == "function" else item["class_name"]).rpartition(">")[2]


def is_foreign(item: dict[str, Any]) -> bool:
    """Whether Keras would look outside itself for this object."""
    module = item.get("module")
    if module is None:
        return "module" in item
    if module == "builtins":  # how Keras files a function that it looks up among those it was given
        return item["class_name"] != "function" or item.get("registered_name") != "function"
    return not (_KERAS_MODULE.fullmatch(module) or _WRAPPER_MODULE.fullmatch(module))


def touches_the_host(operation: str) -> bool:
    """Whether a TensorFlow operation calls Python or uses files or the network, checkpoints apart."""
    return operation != "ShardedFilename" and bool(_HOST_OPERATION.search(operation))


def refuse_code(request: Request, what: str) -> InputError:
    return InputError(
        f"{request.path} contains {what}, which can run code or use files when the model is loaded. "
        "If you trust the file, pass --allow-code."
    )


def read_description(request: Request) -> Description:
    if request.source_format == "h5":
        with h5py.File(request.path, "r") as file:
            if "model_config" not in file.attrs:
                raise InputError(f"{request.path} holds only weights. Save the whole model, with model.save(...).")
            config, version = file.attrs["model_config"], file.attrs.get("keras_version", "2")
            version = version.decode() if isinstance(version, bytes) else version
            hazard = _outside_storage(file)
    else:
        with zipfile.ZipFile(request.path) as archive:
            config, version = archive.read("config.json"), json.loads(archive.read("metadata.json"))["keras_version"]
            if "model.weights.npz" in archive.namelist():
                hazard = "weights that may be pickled"
            else:
                with archive.open("model.weights.h5") as member, h5py.File(member, "r") as file:
                    hazard = _outside_storage(file)
    description = Description(json.loads(config), int(version.partition(".")[0]) >= 3)
    if not request.allow_code and (hazard := hazard or next(filter(None, map(_code, description.objects())), None)):
        raise refuse_code(request, hazard)
    return description


def _outside_storage(file: Any) -> str | None:
    def visit(name: str, link: Any) -> str | None:
        outside = not isinstance(link, h5py.HardLink) or (
            isinstance(entry := file[name], h5py.Dataset) and (entry.external or entry.is_virtual)
        )
        return f"a link to another file ({name})" if outside else None

    found: str | None = file.visititems_links(visit)
    return found


def _code(item: dict[str, Any]) -> str | None:
    name, config = class_name(item), item.get("config")
    config = config if isinstance(config, dict) else {}
    if {name, str(item.get("registered_name")).rpartition(">")[2]} & _RUNS_CODE:
        return f"the {name.strip('_')} layer {config.get('name', '')}".strip()
    if name in ("TFOpLambda", "SlicingOpLambda") and not _TENSOR_FUNCTION.fullmatch(config["function"]):
        return f"a call to tf.{config['function']}"
    if name == "TensorFlowOpLayer":
        operation = config["node_def"]["op"]
        if touches_the_host(operation) or _CHECKPOINT_OPERATION.search(operation):
            return f"the operation {operation}"
    return None
