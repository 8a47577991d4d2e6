# PIPELINE DEFINITION
# Name: compress
# Description: Prunes, clusters or otherwise shrinks the weights, if the settings ask for it.
# Inputs:
#    branch: str [Default: '']
#    calibration: system.Dataset
#    config: str [Default: '']
#    evaluation: system.Dataset
#    model: system.Model
# Outputs:
#    compressed: system.Model
components:
  comp-compress:
    executorLabel: exec-compress
    inputDefinitions:
      artifacts:
        calibration:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
          isOptional: true
        evaluation:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
          isOptional: true
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        branch:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        config:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        compressed:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-compress:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - compress
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef compress(\n    model: Input[Model],\n    compressed: Output[Model],\n\
          \    config: str = \"\",\n    branch: str = \"\",\n    calibration: Input[Dataset]\
          \ = None,\n    evaluation: Input[Dataset] = None,\n):\n    \"\"\"Prunes,\
          \ clusters or otherwise shrinks the weights, if the settings ask for it.\"\
          \"\"\n    from npu_gate.kubeflow import runtime\n\n    runtime.transform(\"\
          compress\", model, compressed, runtime.settings_of(config, calibration,\
          \ evaluation), branch)\n\n"
        image: npu-gate:0.2.0
pipelineInfo:
  name: compress
root:
  dag:
    outputs:
      artifacts:
        compressed:
          artifactSelectors:
          - outputArtifactKey: compressed
            producerSubtask: compress
    tasks:
      compress:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-compress
        inputs:
          artifacts:
            calibration:
              componentInputArtifact: calibration
            evaluation:
              componentInputArtifact: evaluation
            model:
              componentInputArtifact: model
          parameters:
            branch:
              componentInputParameter: branch
            config:
              componentInputParameter: config
        taskInfo:
          name: compress
  inputDefinitions:
    artifacts:
      calibration:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
        isOptional: true
      evaluation:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
        isOptional: true
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
    parameters:
      branch:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      config:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      compressed:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
