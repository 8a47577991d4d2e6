"""A few of the user's images with a detector's boxes before and after, for a report that was asked to show them."""

import base64
import io
from dataclasses import replace

import numpy as np

from npu_core.data import Preprocessing
from npu_core.data.annotations import Boxes
from npu_core.data.images import required_layout
from npu_core.graph import Array, Tensor
from npu_core.tasks.outputs import rejoined
from npu_gate.report.model.accuracy import Detection, Example
from npu_gate.workspace.accuracy import AccuracyEvaluator
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.inference import Inference

_MOST_BOXES = 20
_LONGEST_SIDE = 480


def detection_examples(
    evaluator: AccuracyEvaluator, work: ModelArtifact, model: bytes, *, compiled: bool
) -> tuple[Example, ...]:
    """Of images that are spread over the data, as the model sees them."""
    data, head = evaluator.data.subset(evaluator.context.settings.show_images), evaluator.task.head
    assert head is not None
    inference = Inference(evaluator.context, data, work)
    after = [np.concatenate(parts) for parts in zip(*inference.outputs(model, compiled=compiled), strict=True)]
    before = after
    if work.original is not None:
        before = [np.concatenate(parts) for parts in zip(*inference.original_outputs(), strict=True)]
    tensor = inference.graph.inputs[0]
    layout = required_layout(tensor.shape, data.path)
    plain = replace(data, preprocessing=Preprocessing(resize=data.preprocessing.resize))
    images = plain.arrays([Tensor(tensor.name, tensor.shape, np.dtype(np.float32))])[0]
    if layout.channels_first:
        images = np.moveaxis(images, -3, -1)

    def confident(found: Boxes) -> tuple[Detection, ...]:
        shown = found.take(found.scores >= head.confident).take(slice(_MOST_BOXES))
        return tuple(
            Detection(name=evaluator.class_name(int(label)), score=round(score, 3), corners=corners.round(4).tolist())
            for corners, label, score in zip(shown.corners, shown.classes, shown.scores, strict=True)
        )

    return tuple(
        Example(
            jpeg_base64=_jpeg(image.reshape(layout.height, layout.width, -1)),
            width=layout.width,
            height=layout.height,
            before=confident(theirs),
            after=confident(ours),
        )
        for image, theirs, ours in zip(
            images, head.detections(before), head.detections(rejoined(after, before)), strict=True
        )
    )


def _jpeg(values: Array) -> str:
    from PIL import Image

    if values.min() < 0 or not 2 < values.max() <= 255:  # an array that was normalised before it was saved
        values = 255 * (values - values.min()) / max(np.ptp(values), 1e-30)
    image = Image.fromarray(
        values[..., :3].astype(np.uint8) if values.shape[2] > 1 else values[..., 0].astype(np.uint8)
    )
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()
