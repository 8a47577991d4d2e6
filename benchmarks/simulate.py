"""The simulator's speed, its agreement with the reference kernels, and how much damage it catches."""

import argparse
import sys
import time

import numpy as np

from benchmarks._shared import BIN, corpus, header, row, timed
from npu_core.estimate import Goal, Judge
from npu_core.graph.compare import probes_for
from npu_core.hardware.operations import Compute, Dma
from npu_core.schedule.search import search
from npu_core.simulate import Simulator
from npu_core.simulate.probes import probes
from npu_core.simulate.verify import verify
from npu_core.support.cache import Cache
from npu_core.support.errors import NpuGateError
from npu_core.target import resolve_target
from npu_core.vela import Compiler
from npu_gate.checks.verifier import Verifier, verify_compiled
from tests.support.tampering import NO_OPERATION, commands, flip_constant, overwrite, set_register

TARGETS = ("ethos-u55-128", "ethos-u65-512", "ethos-u85-256")
MLPERF_TINY = ("mlperf_kws_int8", "mlperf_resnet8_int8", "mlperf_vww_int8", "mlperf_ad01_int8")
DAMAGES_OF_A_KIND = 20


def judge_for(name):
    target = resolve_target(name)
    return Judge(target, Compiler(target, cache=Cache.default()))


def model_path(name):
    return corpus() / "models" / f"{name}.tflite"


def speed(arguments):
    header("Model", "Target", "First inference, decoding included (CPU s)", "Then samples per CPU second")
    for name, samples in (("mobilenet_v2_224_int8", 8), ("mlperf_resnet8_int8", 1000)):
        for target in arguments.targets:
            compiled = judge_for(target).judge(model_path(name).read_bytes()).build.compiled
            start = time.process_time()
            simulator = Simulator(compiled)
            simulator.run(probes_for(simulator.graph, 1))
            first_s = time.process_time() - start
            inputs = probes_for(simulator.graph, samples)
            start = time.process_time()
            simulator.run(inputs)
            row(name, target, f"{first_s:.2f}", f"{samples / (time.process_time() - start):,.0f}")
    print()
    header("Model", "`run --search off --no-verify` (CPU s)", "Verification adds (CPU s)")
    for name in MLPERF_TINY:
        words = (BIN / "npu-gate", "run", model_path(name), "--target", TARGETS[0], "--search", "off", "--out", "out")
        without, verified = timed(*words, "--no-verify"), timed(*words)
        if without.status or verified.status:
            sys.exit(without.said + verified.said)
        row(name, f"{without.cpu_s:.2f}", f"{verified.cpu_s - without.cpu_s:.2f}")


def outcome(record):
    if record.status == "differs":
        return f"{record.cause.partition(' ')[0]}, up to {record.largest_difference:g}"
    return record.status if record.status in ("identical", "checked") else f"{record.status}: {record.summary}"


def agreement(arguments):
    header("Model", "Target", "Stock", *(f"Scheduled for {goal}" for goal in arguments.minimise))
    for name in arguments.models or sorted(path.stem for path in (corpus() / "models").glob("*.tflite")):
        model = model_path(name).read_bytes()
        for target in arguments.targets:
            judge = judge_for(target)
            verifier = Verifier(model, enabled=True, compiler=judge.compiler)
            try:
                # The search gets no veto here, so that a build which the gate would drop shows up.
                scheduled = [
                    search(model, judge, Goal(minimise=goal), effort=arguments.effort).chosen
                    for goal in arguments.minimise
                ]
                cells = [f"{outcome(verifier.record(build))} ({len(build.rewrites)} rewrites)" for build in scheduled]
                row(name, target, outcome(verifier.record(judge.judge(model))), *cells)
            except NpuGateError as error:
                row(name, target, error)
    for path in () if arguments.models else sorted((corpus() / "precompiled").glob("*.tflite")):
        original = model_path(path.stem.removesuffix("_vela").removesuffix("_H256"))
        same = verify(original.read_bytes(), path.read_bytes()).identical
        row(path.stem, "as its vendor compiled it", "identical" if same else verify_compiled(path.read_bytes()).summary)


def weight_addresses(operations):
    """In the constants, following each transfer back to its source."""
    transfers = []
    for operation in operations:
        if isinstance(operation, Dma):
            transfers.append(operation)
        elif isinstance(operation, Compute) and operation.weights:
            for region, address, length in operation.weights.streams:
                for dma in reversed(transfers):
                    if region == dma.target.region and 0 <= address - dma.target.address < dma.total_bytes:
                        region, address = dma.source.region, address + dma.source.address - dma.target.address
                yield from range(address, address + length)


def damaged(file, random):
    def some(choices):
        return [choices[index] for index in random.permutation(len(choices))[:DAMAGES_OF_A_KIND]]

    weights = list(weight_addresses(Simulator(file).programs[0].operations))
    names = ("IFM_BASE0", "IFM2_BASE0", "OFM_BASE0", "WEIGHT_BASE", "SCALE_BASE", "DMA0_SRC", "DMA0_DST")
    bases = [(name, index) for name in names for index in range(len(commands(file, name)))]
    waits = commands(file, "OP_DMA_WAIT") + commands(file, "OP_KERNEL_WAIT")
    return (
        [flip_constant(file, address, int(random.integers(8))) for address in some(weights)],
        [set_register(file, name, lambda old: old + 16, index) for name, index in some(bases)],
        [overwrite(file, position, NO_OPERATION) for position, _ in some(waits)],
    )


def damage(arguments):
    header("Model", "Target", "Flipped weight bits caught", "Moved addresses caught", "Removed waits caught")
    for name in arguments.models or MLPERF_TINY:
        for target in arguments.targets:
            file = judge_for(target).judge(model_path(name).read_bytes()).build.compiled
            inputs = probes(Simulator(file).graph)
            expected, counts = Simulator(file).run(inputs), []
            for files in damaged(file, np.random.default_rng(0)):
                caught = sum(not verify(None, each, inputs, expected=expected).identical for each in files)
                counts.append(f"{caught} of {len(files)}")
            row(name, target, *counts)


def main():
    parts = {part.__name__: part for part in (speed, agreement, damage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--models", nargs="+", metavar="NAME")
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--minimise", nargs="*", default=["cycles", "sram"], help="With no value, stock builds only.")
    parser.add_argument("--effort", choices=("quick", "full"), default="quick", help="Of the search.")
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments)
        print()


if __name__ == "__main__":
    main()
