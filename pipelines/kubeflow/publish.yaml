# PIPELINE DEFINITION
# Name: publish
# Description: Publishes to the config's `publish`, if it has one, and lists the places. Turn caching off for this step.
# Inputs:
#    config: str
#    model: system.Model
# Outputs:
#    Output: list
components:
  comp-publish:
    executorLabel: exec-publish
    inputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        config:
          parameterType: STRING
    outputDefinitions:
      parameters:
        Output:
          parameterType: LIST
deploymentSpec:
  executors:
    exec-publish:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - publish
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef publish(model: Input[Model], config: str) -> list:  # type: ignore[type-arg]\n\
          \    \"\"\"Publishes to the config's `publish`, if it has one, and lists\
          \ the places. Turn caching off for this step.\"\"\"\n    from npu_gate.kubeflow\
          \ import runtime\n\n    return runtime.publish(model, config)\n\n"
        image: npu-gate:0.2.0
pipelineInfo:
  name: publish
root:
  dag:
    outputs:
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: publish
    tasks:
      publish:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-publish
        inputs:
          artifacts:
            model:
              componentInputArtifact: model
          parameters:
            config:
              componentInputParameter: config
        taskInfo:
          name: publish
  inputDefinitions:
    artifacts:
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
    parameters:
      config:
        parameterType: STRING
  outputDefinitions:
    parameters:
      Output:
        parameterType: LIST
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
