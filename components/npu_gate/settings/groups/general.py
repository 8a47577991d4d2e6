"""Settings that every command takes."""

from typing import Annotated, ClassVar

from pydantic import Field

from npu_gate.settings.fields import Group, Option


class GeneralSettings(Group):
    title: ClassVar[str] = "general"

    verify: Annotated[bool, Option("", "Simulate the compiled model and compare it with the reference.")] = True
    compile_timeout: Annotated[float, Field(gt=0, le=86400), Option("SECONDS", "For one run of Vela.", ())] = 600.0
    cache: Annotated[bool, Option("", "Reuse results of earlier runs with the same inputs.", ())] = True
