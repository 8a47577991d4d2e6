# PIPELINE DEFINITION
# Name: verdict
# Description: Sums up the branches in one table. It succeeds whatever the verdict, so follow it with `enforce`.
# Inputs:
#    branches: list
#    config: str [Default: '']
#    judged: system.Model
# Outputs:
#    metrics: system.Metrics
#    release: system.Model
#    report: system.HTML
#    summary: system.Markdown
components:
  comp-verdict:
    executorLabel: exec-verdict
    inputDefinitions:
      artifacts:
        judged:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
          isArtifactList: true
      parameters:
        branches:
          parameterType: LIST
        config:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        release:
          artifactType:
            schemaTitle: system.Model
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
    exec-verdict:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - verdict
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef verdict(\n    judged: Input[list[Model]],\n    branches: list,\
          \  # type: ignore[type-arg]\n    release: Output[Model],\n    metrics: Output[Metrics],\n\
          \    report: Output[HTML],\n    summary: Output[Markdown],\n    config:\
          \ str = \"\",\n):\n    \"\"\"Sums up the branches in one table. It succeeds\
          \ whatever the verdict, so follow it with `enforce`.\"\"\"\n    from npu_gate.kubeflow\
          \ import runtime\n\n    runtime.verdict(judged, branches, release, runtime.Views(metrics,\
          \ report, summary), config)\n\n"
        image: npu-gate:0.2.0
pipelineInfo:
  name: verdict
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: verdict
        release:
          artifactSelectors:
          - outputArtifactKey: release
            producerSubtask: verdict
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: verdict
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: verdict
    tasks:
      verdict:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-verdict
        inputs:
          artifacts:
            judged:
              componentInputArtifact: judged
          parameters:
            branches:
              componentInputParameter: branches
            config:
              componentInputParameter: config
        taskInfo:
          name: verdict
  inputDefinitions:
    artifacts:
      judged:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
        isArtifactList: true
    parameters:
      branches:
        parameterType: LIST
      config:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      release:
        artifactType:
          schemaTitle: system.Model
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
