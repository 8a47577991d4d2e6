apiVersion: v1
kind: Namespace
metadata:
  name: npu-gate
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
