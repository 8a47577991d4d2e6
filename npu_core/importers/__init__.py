"""ONNX and torch.export files, imported onto the graph that every stage works on."""

from npu_core.importers.formats import ImportFormat, import_format
from npu_core.importers.importer import ImportedModel, import_model, model_files

__all__ = ["ImportFormat", "ImportedModel", "import_format", "import_model", "model_files"]
