"""All that a compressor carries from one candidate to the next, and its form as a checkpoint."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, astuple, dataclass, field
from typing import Any

import numpy as np

from npu_core.compress.distortion_schedule import Outlook
from npu_core.compress.float_model.layer import FloatLayer, Rounded
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.parameters import Method
from npu_core.compress.plan.allocate import ModelCosts
from npu_core.compress.plan.trials import LoweringPrice
from npu_core.compress.train.kfac import Fishers, KroneckerFisher
from npu_core.graph import Array, read_model, write_model


@dataclass(frozen=True)
class Version:
    """A finished candidate, before it is judged."""

    model: bytes = field(repr=False)
    distortion: float
    """On calibration samples that nothing was fitted to. It includes what the lowerings add."""
    methods: tuple[str, ...]
    forecast: ModelCosts
    request: str
    """What it was asked to be, so that a resumed search can tell whether it asks for the same."""


@dataclass
class CompressorState:
    network: FloatModel
    """It has real weights, and accumulates the changes of shape and their fine-tuning."""
    fishers: Fishers
    label_trained: FloatModel | None = None
    """The teacher, if training on labels made a better one than the original."""
    lowerings: list[LoweringPrice] = field(default_factory=list)
    outlook: Outlook = field(default_factory=Outlook)
    untouched_costs: ModelCosts = ModelCosts()  # noqa: RUF009 (a tuple)
    methods: list[Method] = field(default_factory=list)
    spent: float = 0.0
    """The distortion of `network`."""
    excess: dict[str, float] = field(default_factory=dict)
    """Measured over forecast distortion, by kind of change. Fine-tuning wins back much of what a change loses."""
    drawn: int = 0
    """The number of the next micro-batch."""
    finished: list[Version] = field(default_factory=list)

    def batch_numbers(self) -> Iterator[int]:
        """The numbers of micro-batches that have not been drawn yet."""
        while True:
            self.drawn += 1
            yield self.drawn - 1

    def to_bytes(self) -> bytes:
        """Arrays and JSON only, so that reading a checkpoint runs no code."""
        arrays: dict[str, Any] = {}

        def stored(value: object) -> object:
            if not isinstance(value, bytes | np.ndarray):
                return float(value)  # type: ignore[arg-type]
            arrays[name := str(len(arrays))] = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
            return {"array": name}

        facts = vars(self) | {
            "network": _network_facts(self.network),
            "fishers": [vars(self.fishers[layer]) for layer in self.network.layers],
            "label_trained": self.label_trained and _network_facts(self.label_trained),
            "lowerings": list(map(astuple, self.lowerings)),
            "outlook": asdict(self.outlook),
            "finished": list(map(asdict, self.finished)),
        }
        text = json.dumps(facts, default=stored)
        np.savez(file := io.BytesIO(), facts=np.frombuffer(text.encode(), np.uint8), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> CompressorState:
        with np.load(io.BytesIO(data)) as arrays:
            facts = json.loads(
                arrays["facts"].tobytes(), object_hook=lambda x: arrays[x["array"]] if "array" in x else x
            )
        network = _network_from(facts["network"])
        facts |= {
            "network": network,
            "fishers": {layer: KroneckerFisher(**f) for layer, f in zip(network.layers, facts["fishers"], strict=True)},
            "label_trained": facts["label_trained"] and _network_from(facts["label_trained"]),
            "lowerings": [LoweringPrice(Method(m), loss, ModelCosts(*saved)) for m, loss, saved in facts["lowerings"]],
            "outlook": Outlook(**facts["outlook"]),
            "untouched_costs": ModelCosts(*facts["untouched_costs"]),
            "methods": list(map(Method, facts["methods"])),
            "finished": [_version_from(**version) for version in facts["finished"]],
        }
        return cls(**facts)


def _network_facts(network: FloatModel) -> dict[str, object]:
    places = {operator: place for place, operator in enumerate(network.graph.operators)}
    layers = [
        vars(layer)
        | {"operators": [places[op] for op in layer.operators], "rounded": layer.rounded and vars(layer.rounded)}
        for layer in network.layers
    ]
    return {"model": write_model(network.model), "layers": layers}


def _network_from(facts: Mapping[str, Any]) -> FloatModel:
    model = read_model(facts["model"].tobytes())

    def layer(operators: list[int], rounded: dict[str, Array] | None, **rest: Any) -> FloatLayer:
        stored = None if rounded is None else Rounded(**rounded)
        return FloatLayer([model.graph.operators[place] for place in operators], rounded=stored, **rest)

    return FloatModel(model, [layer(**each) for each in facts["layers"]])


def _version_from(model: Array, methods: list[str], forecast: list[float], **rest: Any) -> Version:
    return Version(model.tobytes(), methods=tuple(methods), forecast=ModelCosts(*forecast), **rest)
