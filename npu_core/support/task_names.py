"""The names that `--task` and `--head` take."""

TASKS = ("classify", "detect", "segment", "regress", "anomaly")
HEADS = {name: name for name in ("yolov8", "yolov5", "yolox", "ssd", "fomo")} | {
    "yolo11": "yolov8",
    "swift-yolo": "yolov5",
}
"""Each name, with that of the head that decodes it."""
