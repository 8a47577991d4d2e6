# PIPELINE DEFINITION
# Name: enforce
# Description: Fails unless every required build passed the gate.
# Inputs:
#    model: system.Model
components:
  comp-enforce:
    executorLabel: exec-enforce
    inputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-enforce:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - enforce
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef enforce(model: Input[Model]):\n    \"\"\"Fails unless every required\
          \ build passed the gate.\"\"\"\n    from npu_gate.kubeflow import runtime\n\
          \n    runtime.enforce(model)\n\n"
        image: npu-gate:0.2.0
pipelineInfo:
  name: enforce
root:
  dag:
    tasks:
      enforce:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-enforce
        inputs:
          artifacts:
            model:
              componentInputArtifact: model
        taskInfo:
          name: enforce
  inputDefinitions:
    artifacts:
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
