apiVersion: batch/v1
kind: Job
metadata:
  name: npu-gate
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 7200
  ttlSecondsAfterFinished: 86400
  podFailurePolicy:
    rules:
      # An eviction costs no try.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
      # Bad input (2) and the gate's no (3) would come out the same again.
      - action: FailJob
        onExitCodes:
          containerName: gate
          operator: In
          values: [2, 3]
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gate
          image: npu-gate
          command: [npu-gate, run, $(MODEL), --config, /etc/npu-gate/npu-gate.yaml, --out, $(OUT)/$(POD)]
          env:
            - name: MODEL
              valueFrom:
                configMapKeyRef: {name: npu-gate, key: MODEL}
            - name: OUT
              valueFrom:
                configMapKeyRef: {name: npu-gate, key: OUT}
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # A container sees all of its node's cores, whatever its limit.
            - name: NPU_GATE_JOBS
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          envFrom:
            # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, for a store other than AWS, AWS_ENDPOINT_URL.
            - secretRef: {name: npu-gate-store, optional: true}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/npu-gate, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: npu-gate
        - name: tmp
          emptyDir:
            sizeLimit: 8Gi
