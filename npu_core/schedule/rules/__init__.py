"""Exact algebraic rewrites. Each gives the same bits on the reference kernels; Vela says whether it gains."""

from npu_core.schedule.rules import (
    affine_chain,
    channel_order,
    channel_padding,
    dead_channels,
    early_padding,
    folded_columns,
    gathered_window,
    global_pooling,
    large_stride,
    late_resize,
    long_rows,
    narrow_bilinear,
    padded_addition,
    pixel_shuffle,
    prelu,
    repeated_pixels,
    separable_maximum,
    skipped_rows,
    split_channels,
    staged_constant,
    static_shapes,
    subpixel_convolution,
    transposes,
    two_class_softmax,
    unused_taps,
)
from npu_core.schedule.rules.rule import Change, Rewritten, Rule

RULES: tuple[Rule, ...] = (
    # First what lets the others see the graph plainly,
    static_shapes.RULE,
    transposes.RULE,
    late_resize.RULE,
    # then what removes work, while the layers are still whole,
    unused_taps.RULE,
    dead_channels.RULE,
    channel_order.RULE,
    # then better forms of single operators,
    affine_chain.RULE,
    prelu.RULE,
    long_rows.RULE,
    staged_constant.RULE,
    early_padding.RULE,
    padded_addition.RULE,
    channel_padding.RULE,
    large_stride.RULE,
    pixel_shuffle.RULE,
    repeated_pixels.RULE,
    two_class_softmax.RULE,
    gathered_window.RULE,
    separable_maximum.RULE,
    split_channels.RULE,
    subpixel_convolution.RULE,
    narrow_bilinear.RULE,
    global_pooling.RULE,
    # and last the views, which depend on all of that.
    folded_columns.RULE,
    skipped_rows.RULE,  # its slice would tie the input to one view
)

__all__ = ["RULES", "Change", "Rewritten", "Rule"]
