"""The weight codec on the streams that Vela ships for the corpus: size against Vela's, and speed against mlw_codec."""

import time

from ethosu import mlw_codec

from benchmarks._shared import corpus, header, row
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaOptions
from npu_core.weights.codec import decode_weights, encode_stream, encode_weights
from tests.support.streams import shipped_weights

NPUS = ["ethos-u55-128", "ethos-u65-512", "ethos-u85-256"]


def arms_encoder(weights, layout):
    subkernel = (8 // dilation for dilation in layout.dilation)
    traversal = layout.depthwise, layout.part_kernel
    return mlw_codec.reorder_encode(
        8, layout.microblock_depth, weights, layout.ofm_block_depth, *traversal, layout.ifm_bits, *subkernel
    )


def cpu_seconds(function, calls):
    start = time.process_time()
    results = [function(*arguments) for arguments in calls]
    return results, time.process_time() - start


def main():
    encode_stream([1])  # compiles, or loads what was compiled
    header("NPU", "Least size / Vela's", "Greatest", "Models within 2%", "Decode", "Encode", "mlw_codec")
    for npu in NPUS:
        compiler, ratios, weights, seconds = Compiler(resolve_target(npu)), [], 0, [0.0, 0.0, 0.0]
        for path in sorted((corpus() / "models").glob("*.tflite")):
            shipped = shipped_weights(compiler.compile(path.read_bytes(), VelaOptions()).compiled)
            volumes, decoding = cpu_seconds(decode_weights, shipped)
            layers = [(volume, layout) for volume, (*_, layout) in zip(volumes, shipped, strict=True)]
            ours, encoding = cpu_seconds(encode_weights, layers)
            # mlw_codec knows only the order of one U55 or U65 core.
            _, arms = cpu_seconds(arms_encoder, layers) if "u55" in npu else (None, 0)
            ratios.append(len(b"".join(map(b"".join, ours))) / sum(len(b"".join(streams)) for streams, *_ in shipped))
            weights += sum(volume.size for volume in volumes)
            seconds = [total + more for total, more in zip(seconds, (decoding, encoding, arms), strict=True)]
        within = f"{sum(abs(ratio - 1) <= 0.02 for ratio in ratios)} of {len(ratios)}"
        speeds = (f"{weights / total / 1e6:.1f} M weights/s" if total else "" for total in seconds)
        row(npu, f"{min(ratios):.3f}", f"{max(ratios):.3f}", within, *speeds)


if __name__ == "__main__":
    main()
