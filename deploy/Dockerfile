# From the repository's root:
#   docker build -f deploy/Dockerfile --target slim -t npu-gate:0.2.0 .        takes .tflite, ONNX and .pt2 models
#   docker build -f deploy/Dockerfile --target full -t npu-gate:0.2.0-full .   adds TensorFlow and MLflow
#   docker build -f deploy/Dockerfile --target boot -t npu-gate:0.2.0-boot .   adds the cross compiler and QEMU
# Behind a proxy that re-signs TLS, add --secret id=ca,src=BUNDLE.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_NO_COMPILE=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_CONSTRAINT=/src/requirements/all.txt
WORKDIR /src
COPY requirements requirements
COPY deploy/install.sh deploy/
# A Kubeflow step needs only the SDK's executor, which imports none of the SDK's dependencies.
RUN --mount=type=secret,id=ca python3 -m venv /opt/builder && python3 -m venv --without-pip /opt/npu-gate \
    && sh deploy/install.sh --requirement requirements/base.txt s3fs onnx onnxruntime \
    && sh deploy/install.sh --no-deps kfp

FROM dependencies AS slim-files
COPY pyproject.toml README.md LICENSE ./
COPY npu_core npu_core
COPY components components
COPY deploy/finish.sh deploy/
RUN --mount=type=secret,id=ca sh deploy/install.sh --no-deps . && sh deploy/finish.sh

FROM dependencies AS full-dependencies
RUN --mount=type=secret,id=ca \
    sh deploy/install.sh tensorflow tf-keras tensorflow-model-optimization mlflow-skinny boto3 scikit-learn

FROM full-dependencies AS full-files
COPY pyproject.toml README.md LICENSE ./
COPY npu_core npu_core
COPY components components
COPY deploy/finish.sh deploy/
RUN --mount=type=secret,id=ca sh deploy/install.sh --no-deps . && sh deploy/finish.sh tensorflow tf_keras mlflow

FROM ${BASE_IMAGE} AS runtime
# /tmp is the only place that is written to, so the root file system can be read-only.
ENV PATH=/opt/npu-gate/bin:$PATH HOME=/tmp USER=npu-gate NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
LABEL org.opencontainers.image.title=npu-gate org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
WORKDIR /tmp
CMD ["npu-gate", "--help"]

FROM runtime AS full
COPY --from=full-files /opt/npu-gate /opt/npu-gate

FROM runtime AS boot-tools
USER root
COPY deploy/boot-tools.sh /opt/
RUN sh /opt/boot-tools.sh && rm /opt/boot-tools.sh
USER 65532:65532

FROM boot-tools AS boot
COPY --from=slim-files /opt/npu-gate /opt/npu-gate

FROM runtime AS slim
COPY --from=slim-files /opt/npu-gate /opt/npu-gate
