"""How a float model is made integer."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator

from npu_gate.settings.fields import Count, Group, Names, Option, choice, spelt

_REPAIRS = ("equalise", "fine-tune", "gates", "16-bit", "16-bit-edges")


def _repairs(names: tuple[str, ...]) -> tuple[str, ...]:
    chosen = tuple(str(spelt(*_REPAIRS, "all")(name)) for name in names)
    return _REPAIRS if "all" in chosen else chosen


class QuantiseSettings(Group):
    title: ClassVar[str] = "quantise"

    precision: Annotated[
        Literal["int8", "int16x8"],
        choice("int8", "int16x8"),
        Option("int8|int16x8", "For float models.", ("quantise",)),
    ] = "int8"
    io: Annotated[
        Literal["keep", "integer"],
        choice("keep", "integer"),
        Option("keep|integer", "integer drops a quantised model's float edges.", ()),
    ] = "keep"
    skip_repairs: Annotated[
        Names,
        AfterValidator(_repairs),
        Option("NAMES", f"Repairs not to use on a float model: {', '.join(_REPAIRS)} or all.", ("quantise",)),
    ] = ()
    split_outputs: Annotated[
        bool, Option("", "Split a float model's output into parts with their own scales.", ("quantise",))
    ] = False
    float_inputs: Annotated[
        bool, Option("", "Keep a float model's inputs, and their normalisation, in float on the CPU.", ("quantise",))
    ] = False
    train_epochs: Annotated[
        Count, Option("N", "Reach the sparsity and clusters by training a Keras model.", ("quantise",))
    ] = 0
