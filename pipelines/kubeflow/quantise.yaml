# PIPELINE DEFINITION
# Name: quantise
# Description: Makes full-integer models, and lists the branches to build: each model on each target.
# Inputs:
#    calibration: system.Dataset
#    config: str [Default: '']
#    model: system.Model
#    url: str [Default: '']
#    urls: list [Default: []]
# Outputs:
#    Output: list
#    quantised: system.Model
components:
  comp-quantise:
    executorLabel: exec-quantise
    inputDefinitions:
      artifacts:
        calibration:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
          description: Replaces the config's calibration data.
          isOptional: true
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
          description: A trained model.
          isOptional: true
      parameters:
        config:
          defaultValue: ''
          description: The settings, as YAML.
          isOptional: true
          parameterType: STRING
        url:
          defaultValue: ''
          description: The URL of a trained model.
          isOptional: true
          parameterType: STRING
        urls:
          defaultValue: []
          description: The URLs of several.
          isOptional: true
          parameterType: LIST
    outputDefinitions:
      artifacts:
        quantised:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: LIST
deploymentSpec:
  executors:
    exec-quantise:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - quantise
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef quantise(\n    quantised: Output[Model],\n    config: str = \"\
          \",\n    model: Input[Model] = None,\n    url: str = \"\",\n    urls: list\
          \ = [],  # type: ignore[type-arg]  # noqa: B006\n    calibration: Input[Dataset]\
          \ = None,\n) -> list:  # type: ignore[type-arg]\n    \"\"\"Makes full-integer\
          \ models, and lists the branches to build: each model on each target.\n\n\
          \    Args:\n        config: The settings, as YAML.\n        model: A trained\
          \ model.\n        url: The URL of a trained model.\n        urls: The URLs\
          \ of several.\n        calibration: Replaces the config's calibration data.\n\
          \    \"\"\"\n    from npu_gate.kubeflow import runtime\n\n    return runtime.quantise(model,\
          \ [url, *urls], quantised, config, calibration)\n\n"
        image: npu-gate:0.2.0
pipelineInfo:
  name: quantise
root:
  dag:
    outputs:
      artifacts:
        quantised:
          artifactSelectors:
          - outputArtifactKey: quantised
            producerSubtask: quantise
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: quantise
    tasks:
      quantise:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-quantise
        inputs:
          artifacts:
            calibration:
              componentInputArtifact: calibration
            model:
              componentInputArtifact: model
          parameters:
            config:
              componentInputParameter: config
            url:
              componentInputParameter: url
            urls:
              componentInputParameter: urls
        taskInfo:
          name: quantise
  inputDefinitions:
    artifacts:
      calibration:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
        description: Replaces the config's calibration data.
        isOptional: true
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
        description: A trained model.
        isOptional: true
    parameters:
      config:
        defaultValue: ''
        description: The settings, as YAML.
        isOptional: true
        parameterType: STRING
      url:
        defaultValue: ''
        description: The URL of a trained model.
        isOptional: true
        parameterType: STRING
      urls:
        defaultValue: []
        description: The URLs of several.
        isOptional: true
        parameterType: LIST
  outputDefinitions:
    artifacts:
      quantised:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
    parameters:
      Output:
        parameterType: LIST
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
