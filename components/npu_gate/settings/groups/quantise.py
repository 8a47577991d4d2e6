"""How a float model is made integer."""

from typing import Annotated, ClassVar, Literal

from npu_gate.settings.fields import Count, Group, Option, choice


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
    train_epochs: Annotated[
        Count, Option("N", "Reach the sparsity and clusters by training a Keras model.", ("quantise",))
    ] = 0
