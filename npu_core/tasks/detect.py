"""Object detection: boxes with classes and scores, which a head decodes from the outputs."""

from collections.abc import Sequence

import numpy as np

from npu_core.data.annotations import Boxes, corners_of
from npu_core.graph import Array
from npu_core.support.errors import InputError
from npu_core.support.metrics import DETECTIONS, F1, MAP50, MAP50_95, Metric
from npu_core.tasks.average_precision import Matches, PrecisionTable, match
from npu_core.tasks.fidelity import ENOUGH_SAMPLES, PREPROCESSING, Closeness, Comparer, Fidelity
from npu_core.tasks.heads import Head
from npu_core.tasks.outputs import Output
from npu_core.tasks.ranking import mean_of_known
from npu_core.tasks.score import PartScore, Score, Scorecard
from npu_core.tasks.task import Batch, Task, Truth

_LEAST_MAP50 = 3.0
_FLOOR = 75.0
_LEAST_DETECTIONS = 10
#: Precision is blind to scores that all shrink, but the firmware's threshold is not.
_KEPT_SCORE_SHARE = 0.5


class Detect(Task):
    name = "detect"
    head: Head

    def __init__(self, outputs: Sequence[Output], head: Head) -> None:
        super().__init__(outputs)
        self.head = head
        self.metrics = (MAP50_95, MAP50, F1) if head.has_boxes else (F1, MAP50)

    def tally(self, batch: Batch) -> list[Matches]:
        pairs = zip(self.head.detections(batch.outputs), _boxes(batch.truth), strict=True)
        return [match(found, truth, self.head.fits(found, truth)) for found, truth in pairs]

    def score(self, tallies: Sequence[list[Matches]]) -> Scorecard:
        images = [image for tally in tallies for image in tally]
        table, classes = PrecisionTable(images), self.head.classes
        if not len(table.classes):
            raise InputError("None of the images has a labelled object. Check that the label files are beside them.")
        if classes is not None and table.classes.max() >= classes:
            raise InputError(
                f"The labels go up to class {table.classes.max()}, but the model's classes are 0 to {classes - 1}. "
                "Check --head, and give the model's classes, in its order, with --class-names."
            )
        found = {
            MAP50_95: _mean_precision(MAP50_95, table, slice(None)),
            MAP50: _mean_precision(MAP50, table, slice(1)),
            F1: _f1(images, self.head.confident),
        }
        by_class, ranked_by = table.by_class(np.ones(len(images))), MAP50_95 if self.head.has_boxes else MAP50
        parts = {
            int(label): PartScore({ranked_by.name: float(row.mean())}, int(count))
            for label, row, count in zip(table.classes, by_class, table.objects, strict=True)
        }
        doubt = (
            f"The model as it was given has an mAP50 of {found[MAP50].value:.1f}%: it finds next to nothing. "
            f"Check --head and the order of the classes. {PREPROCESSING}"
        )
        scores = tuple(found[metric] for metric in self.metrics)
        is_sound = found[MAP50].value >= _LEAST_MAP50
        return Scorecard(scores, int(table.objects.sum()), 0.0, parts, None if is_sound else doubt)

    def comparer(self) -> Comparer:
        return _DetectionComparer(self.head)


def _boxes(truth: Truth) -> list[Boxes]:
    """An array holds rows of class, centre and size, as shares of the input. Rows that pad it have no size."""
    if not isinstance(truth, np.ndarray):
        return list(truth)
    rows = [image[(image[:, 0] >= 0) & (image[:, 3] > 0)] for image in truth.reshape(len(truth), -1, 5)]
    return [Boxes.of(corners_of(image[:, 1:]), image[:, 0]) for image in rows]


def _mean_precision(metric: Metric, table: PrecisionTable, overlaps: slice) -> Score:
    return Score.bootstrapped(metric, lambda w: mean_of_known(table.by_class(w)[:, overlaps]), table.images)


def _f1(images: Sequence[Matches], confident: float) -> Score:
    """Of the confident detections, at an overlap of one half."""
    counts = np.array(
        [[*(marks[0, i.scores >= confident].sum() for marks in (i.hits, i.misses)), len(i.objects)] for i in images]
    )
    return Score.bootstrapped(F1, lambda w: float(200 * w @ counts[:, 0] / max((w @ counts).sum(), 1)), len(images))


class _DetectionComparer(Comparer):
    """The original's confident detections are the truth. One counts as kept only if it keeps half of its score."""

    def __init__(self, head: Head) -> None:
        self._head, self._images = head, list[Matches]()

    def add(self, outputs: Sequence[Array], original: Sequence[Array]) -> None:
        head = self._head
        for found, theirs in zip(head.detections(outputs), head.detections(original), strict=True):
            truth = theirs.take(theirs.scores >= head.confident)
            is_kept = found.scores[:, None] >= _KEPT_SCORE_SHARE * truth.scores
            self._images.append(match(found, truth, head.fits(found, truth) * is_kept))

    def closeness(self) -> Closeness:
        table = PrecisionTable(self._images, pooled=True)
        count = int(table.objects.sum())
        score, kept = _mean_precision(DETECTIONS, table, slice(None)), _mean_precision(DETECTIONS, table, slice(1))
        fidelity = Fidelity(kept.value, _FLOOR, f"the original's {count:,} confident detections, as mAP50")
        doubt = (
            f"The model as it was given finds {count} objects in {table.images:,} images, too few to show that they "
            f"are still found. Give images with objects in them, and check --head. {PREPROCESSING}"
        )
        if count < _LEAST_DETECTIONS:
            return Closeness(score, None, count, doubt if table.images >= ENOUGH_SAMPLES else None)
        return Closeness(score, fidelity, count)
