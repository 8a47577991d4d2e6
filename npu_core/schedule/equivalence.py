"""Whether a rewritten model is still the original, on LiteRT's reference kernels."""

import logging
from functools import cached_property

from npu_core.graph import Array, read_model
from npu_core.graph.compare import interface_difference, probes_for
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import InputError

_log = logging.getLogger(__name__)


class Original:
    """The model that rewrites are compared with. Raises InputError if the reference kernels cannot load it."""

    def __init__(self, model: bytes) -> None:
        self._graph, self._runner = read_model(model).graph, ReferenceRunner(model)
        self._probes = probes_for(self._graph)
        self._verdicts: dict[bytes, str | None] = {model: None}

    @cached_property
    def _outputs(self) -> list[Array]:
        return self._runner.run(self._probes)

    def objection(self, model: bytes) -> str | None:
        """How `model` differs from the original, if it does."""
        if model not in self._verdicts:
            self._verdicts[model] = self._compare(model)
        return self._verdicts[model]

    def _compare(self, model: bytes) -> str | None:
        _log.info("Comparing the rewritten model with the original on the reference kernels")
        if difference := interface_difference(self._graph, read_model(model).graph):
            return f"{difference}."
        try:
            pairs = zip(self._outputs, ReferenceRunner(model).run(self._probes), strict=True)
        except InputError as error:
            return str(error)
        differing = next((index for index, (a, b) in enumerate(pairs) if a.tobytes() != b.tobytes()), None)
        return None if differing is None else f"output {differing} differs on the reference kernels."
