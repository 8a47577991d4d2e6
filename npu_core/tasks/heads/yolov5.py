"""The head of YOLOv5 and Swift-YOLO."""

from npu_core.tasks.heads.dense import DenseHead


class YoloV5(DenseHead):
    """Each candidate has a centre and a size, an objectness, and class scores. Swift-YOLO's may be percentages."""

    name = "yolov5"
    expects = "a table of decoded candidates with 5 + classes values each"
    has_objectness = True
    anchors = (3,)
