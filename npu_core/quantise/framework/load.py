"""Loads a Keras file with the Keras that wrote it, and only with the code that the user named."""

import importlib
import runpy
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from npu_core.quantise.framework import blaming_the_model
from npu_core.quantise.framework.keras_file import Description, class_name, is_foreign
from npu_core.quantise.request import Request
from npu_core.support.errors import InputError, require_extra


def load_keras(request: Request, description: Description) -> Any:
    """The model without its pruning and clustering wrappers, whose effect stays in the weights."""
    library = "keras" if description.is_keras_3 else "tf_keras"
    require_extra("tensorflow", library, "Reading a Keras model")
    keras = importlib.import_module(library)
    objects = _custom_objects(request, description, keras)
    with ExitStack() as scopes, blaming_the_model(f"Keras cannot load {request.path}"):
        tfmot = None
        if not description.is_keras_3 and any(map(description.has, ("PruneLow", "ClusterWeights", "Quantize"))):
            tfmot = importlib.import_module("tensorflow_model_optimization")
            scopes.enter_context(tfmot.sparsity.keras.prune_scope())
            scopes.enter_context(tfmot.clustering.keras.cluster_scope())
            scopes.enter_context(tfmot.quantization.keras.quantize_scope())
        try:
            model = keras.models.load_model(request.path, objects, compile=False, safe_mode=not request.allow_code)
        except ValueError as error:
            if str(error).startswith("Unknown "):
                raise _undefined(request, str(error).partition(". ")[0].partition(": ")[2].strip("'")) from error
            if description.has("Quantize"):
                raise InputError(
                    f"Keras cannot load {request.path}: {str(error)[:200]} Keras files do not restore all "
                    "quantisation-aware models, such as those that preserve clusters. Save it as a SavedModel."
                ) from error
            raise
        if tfmot and description.has("ClusterWeights"):
            model = tfmot.clustering.keras.strip_clustering(model)
        if tfmot and description.has("PruneLow"):
            model = tfmot.sparsity.keras.strip_pruning(model)
    return model


def _custom_objects(request: Request, description: Description, keras: Any) -> dict[str, Any]:
    names = _names_in(request.custom_objects) if request.custom_objects else {}
    defined = {name: value for name, value in names.items() if callable(value) and not name.startswith("__")}
    defined.update(keras.utils.get_custom_objects())
    objects = dict(defined)
    for item in description.objects():
        if not is_foreign(item):
            continue
        # Keras imports the module that the file names, unless it already has an object under this key.
        key = str(item.get("config") if item["class_name"] == "function" else item.get("registered_name"))
        if found := defined.get(key) or defined.get(class_name(item)):
            objects[key] = found
        elif not (request.allow_code and item["module"]):
            raise _undefined(request, class_name(item))
    return objects


def _names_in(module: str) -> dict[str, Any]:
    is_file = module.endswith(".py")
    sys.path.append(str(Path(module).resolve().parent if is_file else Path.cwd()))
    try:
        return runpy.run_path(module) if is_file else vars(importlib.import_module(module))
    except Exception as error:
        raise InputError(
            f"--custom-objects {module} cannot be imported: {type(error).__name__}: {error}. "
            "Give a .py file, or the name of an installed module."
        ) from error


def _undefined(request: Request, name: str) -> InputError:
    lack = f"which {request.custom_objects} does not define" if request.custom_objects else "which is not part of Keras"
    return InputError(
        f"{request.path} uses {name}, {lack}. Name the module or .py file that defines it with --custom-objects."
    )
