"""How much accuracy is traded for size and speed, and by what means."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from npu_core.compress.parameters import Method
from npu_core.support import units
from npu_gate.settings.fields import Count, Group, Names, Option, choice, spelt


def _methods(names: tuple[str, ...]) -> tuple[str, ...]:
    known = spelt(*map(str, Method))
    return tuple(sorted({str(known(name.replace("_", "-"))) for name in names}))


class CompressSettings(Group):
    title: ClassVar[str] = "compress"

    compress: Annotated[
        Literal["fit", "max", "off"],
        choice("fit", "max", "off"),
        Option("fit|max|off", "fit loses only what the budgets force; max spends the allowed drop.", ("compress",)),
    ] = "fit"
    sparsity: Annotated[
        Annotated[float, BeforeValidator(units.parse_share), Field(lt=1)] | None,
        Option("SHARE", "Prune to exactly this: 0.3.", ("compress",)),
    ] = None
    clusters: Annotated[
        Annotated[Count, Field(ge=2, le=256)] | None, Option("N", "Cluster to this many values a layer.", ("compress",))
    ] = None
    layers: Annotated[
        Names, Option("NAMES", "Prune and cluster only these layers.", ("compress",), repeatable=True)
    ] = ()
    fine_tune: Annotated[
        bool, Option("", "Let the compression search fine-tune, which takes minutes.", ("compress",))
    ] = True
    training_effort: Annotated[
        Annotated[float, BeforeValidator(units.parse_ratio), Field(gt=0, le=1000)],
        Option("N", "Fine-tune N times as long as usual: 4, or 1/2.", ("compress",)),
    ] = 1.0
    skip_methods: Annotated[
        Annotated[Names, AfterValidator(_methods)],
        Option("NAMES", "Compression methods that the search must not use.", ("compress",), repeatable=True),
    ] = ()
