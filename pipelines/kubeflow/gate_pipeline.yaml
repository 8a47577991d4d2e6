# PIPELINE DEFINITION
# Name: npu-gate
# Description: Fits a model to Arm Ethos-U targets and publishes it, or fails and says why.
# Inputs:
#    config: str
#    model: str [Default: '']
#    models: list [Default: []]
# Outputs:
#    Output: system.Model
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
  comp-enforce:
    executorLabel: exec-enforce
    inputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-for-loop-1:
    dag:
      outputs:
        artifacts:
          pipelinechannel--gate-judged:
            artifactSelectors:
            - outputArtifactKey: judged
              producerSubtask: gate
      tasks:
        compile-model:
          cachingOptions: {}
          componentRef:
            name: comp-compile-model
          dependentTasks:
          - compress
          inputs:
            artifacts:
              model:
                taskOutputArtifact:
                  outputArtifactKey: compressed
                  producerTask: compress
            parameters:
              branch:
                componentInputParameter: pipelinechannel--quantise-Output-loop-item
              config:
                componentInputParameter: pipelinechannel--config
          taskInfo:
            name: compile-model
        compress:
          cachingOptions: {}
          componentRef:
            name: comp-compress
          inputs:
            artifacts:
              model:
                componentInputArtifact: pipelinechannel--quantise-quantised
            parameters:
              branch:
                componentInputParameter: pipelinechannel--quantise-Output-loop-item
              config:
                componentInputParameter: pipelinechannel--config
          taskInfo:
            name: compress
        gate:
          cachingOptions: {}
          componentRef:
            name: comp-gate
          dependentTasks:
          - compile-model
          inputs:
            artifacts:
              model:
                taskOutputArtifact:
                  outputArtifactKey: compiled
                  producerTask: compile-model
            parameters:
              branch:
                componentInputParameter: pipelinechannel--quantise-Output-loop-item
              check:
                runtimeValue:
                  constant: false
              config:
                componentInputParameter: pipelinechannel--config
          taskInfo:
            name: gate
    inputDefinitions:
      artifacts:
        pipelinechannel--quantise-quantised:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--config:
          parameterType: STRING
        pipelinechannel--quantise-Output:
          parameterType: LIST
        pipelinechannel--quantise-Output-loop-item:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        pipelinechannel--gate-judged:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
          isArtifactList: true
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
  description: Fits a model to Arm Ethos-U targets and publishes it, or fails and
    says why.
  name: npu-gate
root:
  dag:
    outputs:
      artifacts:
        Output:
          artifactSelectors:
          - outputArtifactKey: release
            producerSubtask: verdict
    tasks:
      enforce:
        cachingOptions: {}
        componentRef:
          name: comp-enforce
        dependentTasks:
        - verdict
        inputs:
          artifacts:
            model:
              taskOutputArtifact:
                outputArtifactKey: release
                producerTask: verdict
        taskInfo:
          name: enforce
      for-loop-1:
        componentRef:
          name: comp-for-loop-1
        dependentTasks:
        - quantise
        inputs:
          artifacts:
            pipelinechannel--quantise-quantised:
              taskOutputArtifact:
                outputArtifactKey: quantised
                producerTask: quantise
          parameters:
            pipelinechannel--config:
              componentInputParameter: config
            pipelinechannel--quantise-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: quantise
        parameterIterator:
          itemInput: pipelinechannel--quantise-Output-loop-item
          items:
            inputParameter: pipelinechannel--quantise-Output
        taskInfo:
          name: for-loop-1
      publish:
        cachingOptions: {}
        componentRef:
          name: comp-publish
        dependentTasks:
        - enforce
        - verdict
        inputs:
          artifacts:
            model:
              taskOutputArtifact:
                outputArtifactKey: release
                producerTask: verdict
          parameters:
            config:
              componentInputParameter: config
        taskInfo:
          name: publish
      quantise:
        cachingOptions: {}
        componentRef:
          name: comp-quantise
        inputs:
          parameters:
            config:
              componentInputParameter: config
            url:
              componentInputParameter: model
            urls:
              componentInputParameter: models
        taskInfo:
          name: quantise
      verdict:
        cachingOptions: {}
        componentRef:
          name: comp-verdict
        dependentTasks:
        - for-loop-1
        - quantise
        inputs:
          artifacts:
            judged:
              taskOutputArtifact:
                outputArtifactKey: pipelinechannel--gate-judged
                producerTask: for-loop-1
          parameters:
            branches:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: quantise
            config:
              componentInputParameter: config
        taskInfo:
          name: verdict
  inputDefinitions:
    parameters:
      config:
        parameterType: STRING
      model:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      models:
        defaultValue: []
        isOptional: true
        parameterType: LIST
  outputDefinitions:
    artifacts:
      Output:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
