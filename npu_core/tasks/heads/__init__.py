"""The heads of detectors, one to a file: how each family's outputs become boxes, classes and scores."""

from npu_core.graph import Graph
from npu_core.support.task_names import HEADS
from npu_core.tasks.heads.custom import CustomHead
from npu_core.tasks.heads.fomo import Fomo
from npu_core.tasks.heads.head import Head, OutputPart
from npu_core.tasks.heads.ssd import Ssd
from npu_core.tasks.heads.yolov5 import YoloV5
from npu_core.tasks.heads.yolov8 import YoloV8
from npu_core.tasks.heads.yolox import YoloX
from npu_core.tasks.user_code import UserFunction, is_code

__all__ = ["Head", "OutputPart", "open_head"]

_BY_NAME: dict[str, type[Head]] = {head.name: head for head in (YoloV8, YoloV5, YoloX, Ssd, Fomo)}


def open_head(name: str, graph: Graph) -> Head:
    """`name` is one of `HEADS`, or names the user's function."""
    return CustomHead(graph, UserFunction(name, "--head")) if is_code(name) else _BY_NAME[HEADS[name]](graph)
