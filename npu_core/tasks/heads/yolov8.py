"""The head of YOLOv8 and YOLO11."""

from npu_core.tasks.heads.dense import DenseHead


class YoloV8(DenseHead):
    """Each candidate has a centre and a size, in pixels or as shares, and a score for each class."""

    name = "yolov8"
    expects = "a table of candidates with 4 + classes values each, in one output or as boxes and scores"
    has_objectness = False
