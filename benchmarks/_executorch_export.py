"""ExecuTorch's own Ethos-U flow, run by the Python of an environment that has it.

Arguments: a .pt2, calibration samples in an .npy, the .pte to write, and flags for Vela. Inputs and outputs are int8.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

source, samples, target, *flags = sys.argv[1:]
samples = torch.from_numpy(np.load(samples))
spec = EthosUCompileSpec("ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram", flags)
quantiser = EthosUQuantizer(spec).set_global(get_symmetric_quantization_config())
observed = prepare_pt2e(torch.export.load(source).module(), quantiser)
for sample in samples:
    outputs = observed(sample[None])
edge = to_edge_transform_and_lower(
    torch.export.export(convert_pt2e(observed), (samples[:1],)),
    partitioner=[EthosUPartitioner(spec)],
    compile_config=EdgeCompileConfig(_check_ir_validity=False),
)
edge = edge.transform([QuantizeInputs(edge, [0]), QuantizeOutputs(edge, list(range(len(outputs))))])
Path(target).write_bytes(edge.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False)).buffer)
