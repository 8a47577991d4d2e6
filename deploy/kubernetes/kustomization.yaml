apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: npu-gate
resources:
  - namespace.yaml
  - job.yaml
configMapGenerator:
  - name: npu-gate
    files:
      - npu-gate.yaml
    literals:
      - MODEL=s3://models/candidate.tflite
      - OUT=s3://models/runs
images:
  - name: npu-gate
    newName: npu-gate # where you pushed the image
    newTag: 0.2.0
