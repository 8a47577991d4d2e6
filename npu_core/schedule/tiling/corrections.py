"""What the planner has learnt from Vela about the errors of its fast model."""

import numpy as np

from npu_core.graph import Array
from npu_core.schedule.tiling.parameters import TilingParameters
from npu_core.schedule.tiling.pareto_sets import ParetoSet, Style


class Corrections:
    """A measured way to run a segment keeps its measured figures, and those like it inherit some of its error."""

    def __init__(self, node_errors: Array, parameters: TilingParameters) -> None:
        """`node_errors` are the cycles that each node took beyond the model's, run whole with ample memory."""
        self._parameters, shape = parameters, (len(node_errors), len(Style))
        self._ample = np.append(0, np.cumsum(node_errors))
        self._cramped = np.zeros(len(node_errors))
        """The further cycles that each node took when it last ran whole in a plan, as for want of weight buffers."""
        self._scales, self._is_measured = np.ones(shape), np.zeros(shape, bool)
        self._extra_bytes = np.zeros(shape)
        self._cycles: list[dict[int, int]] = [{} for _ in node_errors]
        self._overshoots: list[dict[int, float]] = [{} for _ in node_errors]

    def cycles(self, last: int, ways: ParetoSet) -> Array:
        """The corrected cycles of each way."""
        inherits = self._is_measured[last, ways.styles] | (last > ways.first + 1)
        cycles: Array = self._unscaled(last, ways) * np.where(inherits, self._scales[last, ways.styles], 1)
        cycles[list(self._cycles[last])] = list(self._cycles[last].values())
        return cycles

    def extra_bytes(self, last: int, ways: ParetoSet) -> Array:
        """What each way needs beyond the model's peak."""
        extra: Array = self._extra_bytes[last, ways.styles] * ((ways.styles != Style.UNTILED) | (ways.first == last))
        extra[list(self._overshoots[last])] = list(self._overshoots[last].values())
        return extra

    def _unscaled(self, last: int, ways: ParetoSet) -> Array:
        cramped = np.cumsum(self._cramped[last::-1])[last - ways.first]
        # Tiles leave more room for buffers, but fetch the weights more often.
        share = np.where(ways.styles == Style.UNTILED, 1, 0.5)
        cycles: Array = ways.cycles + self._ample[last + 1] - self._ample[ways.first] + cramped * share
        return np.maximum(cycles, ways.cycles / 2)

    def learn_cycles(self, last: int, ways: ParetoSet, entry: int, cycles: int) -> None:
        first, style, foreseen = ways.first[entry], ways.styles[entry], self._unscaled(last, ways)[entry]
        if style == Style.UNTILED and first == last:
            self._cramped[last] += cycles - foreseen
            return
        self._cycles[last][entry] = cycles
        if style == Style.UNTILED:
            return
        scale = np.clip((cycles + 1) / (foreseen + 1), 0.4, 4)
        if last > first + 1:
            near = slice((first + last) // 2, last + self._parameters.correction_reach)
            self._scales[near, style] = np.where(self._is_measured[near, style], self._scales[near, style], scale)
        known = self._scales[last, style] if self._is_measured[last, style] else scale
        self._scales[last, style], self._is_measured[last, style] = np.sqrt(known * scale), True

    def learn_overshoot(self, last: int, ways: ParetoSet, entry: int, foreseen_bytes: int, peak_bytes: int) -> None:
        """One freak, such as a cascade that Vela declined, must not rule out all the ways like it. Several may."""
        style, error = ways.styles[entry], self.extra_bytes(last, ways)[entry] + peak_bytes - foreseen_bytes
        self._overshoots[last][entry] = error
        if style != Style.UNTILED or ways.first[entry] == last:
            known = self._extra_bytes[last, style]
            most = 2 * known + self._parameters.first_overshoot_share * foreseen_bytes
            self._extra_bytes[last, style] = max(known, min(error, most) if style else error)
