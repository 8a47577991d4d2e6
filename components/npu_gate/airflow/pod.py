"""Runs a stage in the image. Imported only when a task runs, since Kubernetes' client is slow to load."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from kubernetes.client import models as k8s

from npu_core.support.errors import InputError, ToolError
from npu_gate.pipeline.steps import Step
from npu_gate.stores.urls import is_url
from npu_gate.workspace.verdict import GateFailed

if TYPE_CHECKING:
    from airflow.sdk import Context

# PodSecurity's `restricted` level rejects the XCom sidecar, so the result comes back as the termination message.
_RESULT = "/dev/termination-log"
_IMAGE_USER = 65532


class StepPod(KubernetesPodOperator):
    @classmethod
    def running(cls, step: Step, image: str, task_id: str, options: Mapping[str, Any]) -> Self:
        """`options` replace the defaults, except that volumes and their mounts are added to them."""
        if not (is_url(step.out) or options.get("volume_mounts")):
            raise InputError(f"{step.out} would be lost with the pod. Use a URL, or mount a volume there.")
        # Kubernetes would expand $(NAME) in an argument.
        arguments = ["step", step.to_json().replace("$", "\\u0024"), "--result", _RESULT]
        defaults: dict[str, Any] = {
            "name": f"npu-gate-{step.stage}",
            "security_context": k8s.V1PodSecurityContext(
                run_as_non_root=True,
                run_as_user=_IMAGE_USER,
                seccomp_profile=k8s.V1SeccompProfile(type="RuntimeDefault"),
            ),
            "container_security_context": k8s.V1SecurityContext(
                allow_privilege_escalation=False,
                read_only_root_filesystem=True,
                capabilities=k8s.V1Capabilities(drop=["ALL"]),
            ),
        }
        fixed: dict[str, Any] = {
            "image": image,
            "cmds": ["npu-gate"],
            "arguments": arguments,
            "volumes": [k8s.V1Volume(name="tmp", empty_dir=k8s.V1EmptyDirVolumeSource()), *options.get("volumes", ())],
            "volume_mounts": [k8s.V1VolumeMount(name="tmp", mount_path="/tmp"), *options.get("volume_mounts", ())],
            "termination_message_policy": "FallbackToLogsOnError",
            "do_xcom_push": False,
            "deferrable": False,
        }
        return cls(task_id=task_id, **(defaults | dict(options) | fixed))

    def result(self, context: "Context") -> dict[str, Any]:
        try:
            self.execute_sync(context)
        except Exception:
            ending = self._ending()
            if ending and ending.exit_code in (InputError.exit_status, GateFailed.exit_status):
                raise InputError(ending.message or "The step was refused. Its log says why.") from None
            raise
        try:
            result: dict[str, Any] = json.loads(self._ending().message)
        except (AttributeError, TypeError, ValueError):
            raise ToolError("The pod finished without a result.") from None
        return result

    def _ending(self) -> Any:
        status = self.remote_pod and self.remote_pod.status
        containers = (status and status.container_statuses) or ()
        return next((c.state.terminated for c in containers if c.name == self.base_container_name), None)
