# PIPELINE DEFINITION
# Name: gate
# Description: Judges a compiled model against its budgets.
# Inputs:
#    branch: str [Default: '']
#    calibration: system.Dataset
#    check: bool [Default: True]
#    config: str [Default: '']
#    evaluation: system.Dataset
#    model: system.Model
# Outputs:
#    judged: system.Model
#    metrics: system.Metrics
#    report: system.HTML
#    summary: system.Markdown
components:
  comp-gate:
    executorLabel: exec-gate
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
        check:
          defaultValue: true
          description: 'Fail when the gate says no. A failed step may upload nothing,
            so to keep its report, turn this off

            and add `enforce`.'
          isOptional: true
          parameterType: BOOLEAN
        config:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        judged:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-gate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - gate
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef gate(\n    model: Input[Model],\n    judged: Output[Model],\n\
          \    metrics: Output[Metrics],\n    report: Output[HTML],\n    summary:\
          \ Output[Markdown],\n    config: str = \"\",\n    branch: str = \"\",\n\
          \    evaluation: Input[Dataset] = None,\n    check: bool = True,\n    calibration:\
          \ Input[Dataset] = None,\n):\n    \"\"\"Judges a compiled model against\
          \ its budgets.\n\n    Args:\n        check: Fail when the gate says no.\
          \ A failed step may upload nothing, so to keep its report, turn this off\n\
          \            and add `enforce`.\n    \"\"\"\n    from npu_gate.kubeflow\
          \ import runtime\n\n    settings = runtime.settings_of(config, calibration,\
          \ evaluation)\n    runtime.gate(model, judged, runtime.Views(metrics, report,\
          \ summary), settings, branch, check=check)\n\n"
        image: npu-gate:0.2.0
pipelineInfo:
  name: gate
root:
  dag:
    outputs:
      artifacts:
        judged:
          artifactSelectors:
          - outputArtifactKey: judged
            producerSubtask: gate
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: gate
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: gate
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: gate
    tasks:
      gate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-gate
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
            check:
              componentInputParameter: check
            config:
              componentInputParameter: config
        taskInfo:
          name: gate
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
      check:
        defaultValue: true
        description: 'Fail when the gate says no. A failed step may upload nothing,
          so to keep its report, turn this off

          and add `enforce`.'
        isOptional: true
        parameterType: BOOLEAN
      config:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      judged:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
      summary:
        artifactType:
          schemaTitle: system.Markdown
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
