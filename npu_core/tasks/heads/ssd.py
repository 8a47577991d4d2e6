"""The head of an SSD that ends in TFLite_Detection_PostProcess."""

from collections.abc import Sequence

from npu_core.data.annotations import Boxes
from npu_core.graph import Array, Graph, Operator
from npu_core.tasks.heads.head import Head, best_first


def postprocess_of(graph: Graph) -> Operator | None:
    """The operator, if all four of its results are outputs of the model."""
    ends = (op for op in graph.operators if op.custom_code == "TFLite_Detection_PostProcess")
    return next((op for op in ends if len(op.outputs) == 4 and set(op.outputs) <= set(graph.outputs)), None)


class Ssd(Head):
    """The operator has decoded and suppressed. Converters order its four results in different ways."""

    name = "ssd"
    expects = "the boxes, classes, scores and count of TFLite_Detection_PostProcess"

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        if (operator := postprocess_of(graph)) is None:
            raise self.refusal()
        self._order = [graph.outputs.index(tensor) for tensor in operator.outputs]

    def decode(self, outputs: Sequence[Array]) -> Boxes:
        boxes, classes, scores, count = (outputs[index].reshape(-1) for index in self._order)
        found = Boxes.of(boxes.reshape(-1, 4)[:, [1, 0, 3, 2]], classes, scores)
        return best_first(found.take(slice(int(count[0]))))
