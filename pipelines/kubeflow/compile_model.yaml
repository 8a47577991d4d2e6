# PIPELINE DEFINITION
# Name: compile-model
# Description: Finds the best build for the target.
# Inputs:
#    branch: str [Default: '']
#    calibration: system.Dataset
#    config: str
#    model: system.Model
# Outputs:
#    compiled: system.Model
components:
  comp-compile-model:
    executorLabel: exec-compile-model
    inputDefinitions:
      artifacts:
        calibration:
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
          parameterType: STRING
    outputDefinitions:
      artifacts:
        compiled:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-compile-model:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - compile_model
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef compile_model(\n    model: Input[Model], compiled: Output[Model],\
          \ config: str, branch: str = \"\", calibration: Input[Dataset] = None\n\
          ):\n    \"\"\"Finds the best build for the target.\"\"\"\n    from npu_gate.kubeflow\
          \ import runtime\n\n    runtime.transform(\"compile\", model, compiled,\
          \ runtime.settings_of(config, calibration), branch)\n\n"
        image: npu-gate:0.2.0
pipelineInfo:
  name: compile-model
root:
  dag:
    outputs:
      artifacts:
        compiled:
          artifactSelectors:
          - outputArtifactKey: compiled
            producerSubtask: compile-model
    tasks:
      compile-model:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-compile-model
        inputs:
          artifacts:
            calibration:
              componentInputArtifact: calibration
            model:
              componentInputArtifact: model
          parameters:
            branch:
              componentInputParameter: branch
            config:
              componentInputParameter: config
        taskInfo:
          name: compile-model
  inputDefinitions:
    artifacts:
      calibration:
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
        parameterType: STRING
  outputDefinitions:
    artifacts:
      compiled:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
