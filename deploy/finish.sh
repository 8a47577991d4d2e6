#!/bin/sh
# Drops what npu-gate never loads, and compiles what it does. The arguments are more modules to compile.
set -eu
cd /opt/npu-gate/lib/python3*/site-packages

find numpy scipy numba -type d -name tests -prune -exec rm -rf {} +
find numpy scipy numba kfp -type f \( -name '*.pyi' -o -name '*.pxd' -o -name '*.a' -o -name '*_test.py' \) -delete
# ONNX's conformance data, and onnxruntime's tools and second copy of its engine.
rm -rf onnx/backend/test/data onnx/test onnxruntime/transformers onnxruntime/capi/libonnxruntime.so*
# Headers, and LiteRT's support for GPUs and phones' accelerators.
rm -rf tensorflow/include ai_edge_litert/libLiteRtWebGpuAccelerator.so ai_edge_litert/vendors
# botocore describes every AWS service. S3 and the ways of signing in to it stay.
find botocore/data -mindepth 1 -maxdepth 1 -type d ! -name s3 ! -name sts ! -name 'sso*' ! -name signin -exec rm -rf {} +

# A read-only container cannot keep bytecode, and most of it would never be read. Importing writes just what is used.
python=/opt/npu-gate/bin/python
$python -m compileall -q npu_core npu_gate
for module in npu_gate.kubeflow.runtime kfp.dsl.executor_main ai_edge_litert.interpreter s3fs yaml PIL.Image \
    numba.cpython.builtins scipy.linalg scipy.sparse scipy.special onnx onnxruntime "$@"; do
    _KFP_RUNTIME=true $python -c "import $module"
done
