"""Joins a run of operations that do the same thing to consecutive rows.

Vela cuts a tensor that is too tall for the registers into blocks, so the ARG_MAX of a segmentation model becomes tens
of thousands of poolings of four rows each.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from operator import attrgetter

from npu_core.hardware.operations import Compute, FeatureMap, Kind, Operation, Storage, Upscale

_LEAST_RUN = 16
_STILL_RUNNING = 2
_MOST_ELEMENTS = 2**22
_settings = attrgetter(*(f.name for f in fields(Compute) if f.name not in ("offset", "ifm", "ofm", "block_dependency")))
_layout = attrgetter(*(f.name for f in fields(FeatureMap) if f.name != "bases"))


def join_runs(operations: Sequence[Operation]) -> Iterator[Operation]:
    """The last two of a run stay apart, so that what may still be running after it is unchanged."""
    run: list[Compute] = []
    for operation in operations:
        if run and not (isinstance(operation, Compute) and _continues(run, operation)):
            yield from _joined(run)
            run = []
        if isinstance(operation, Compute) and (run or _treats_rows_alike(operation)):
            run.append(operation)
        else:
            yield operation
    yield from run


def _treats_rows_alike(operation: Compute) -> bool:
    return (
        operation.kind is Kind.POOL
        and operation.kernel.height == operation.kernel.stride_y == 1
        and not any(operation.padding)
        and operation.upscale is Upscale.NONE
        and (operation.accumulator_source, operation.transpose, operation.reverse_axis) == ("reset", (0, 1, 2), None)
        and all(_is_one_forward_tile(feature_map) for feature_map in (operation.ifm, operation.ofm))
    )


def _is_one_forward_tile(feature_map: FeatureMap) -> bool:
    height, width, depth = feature_map.shape
    return (
        feature_map.storage is Storage.MEMORY
        and not feature_map.bricked
        and height <= feature_map.height0
        and width <= feature_map.width0
        and feature_map.stride_x >= depth * feature_map.element_bytes
        and feature_map.stride_y >= width * feature_map.stride_x
    )


def _end(feature_map: FeatureMap) -> int:
    return feature_map.bases[0] + feature_map.shape.height * feature_map.stride_y


def _continues(run: list[Compute], operation: Compute) -> bool:
    first, last = run[0], run[-1]
    return (
        (operation.ifm.bases[0], operation.ofm.bases[0]) == (_end(last.ifm), _end(last.ofm))
        and len(run) * first.ifm.shape.elements < _MOST_ELEMENTS
        and (_layout(operation.ifm), _layout(operation.ofm)) == (_layout(first.ifm), _layout(first.ofm))
        and _settings(operation) == _settings(first)
        # No part of the run may read what another part writes.
        and (_end(operation.ifm) <= first.ofm.bases[0] or _end(operation.ofm) <= first.ifm.bases[0] or _apart(first))
    )


def _apart(operation: Compute) -> bool:
    return {operation.ifm.region, operation.ofm.region} in ({0, 1}, {0, 2}, {1, 2})


def _joined(run: list[Compute]) -> list[Compute]:
    if len(run) < _LEAST_RUN:
        return run
    first = run[0]
    height = first.shape.height * (len(run) - _STILL_RUNNING)
    ifm, ofm = (replace(fm, shape=fm.shape._replace(height=height), height0=height) for fm in (first.ifm, first.ofm))
    return [replace(first, ifm=ifm, ofm=ofm, shape=ofm.shape), *run[-_STILL_RUNNING:]]
