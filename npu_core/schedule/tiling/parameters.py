"""The tuned constants of tiling. None is a fact of the hardware, and none can change what a model computes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TilingParameters:
    """How widely the planner looks, what its fast model allows for, and how much of Vela's time it may take.

    Every bound is a count, so that a search gives the same result on any machine.
    """

    # The tilings that are considered.
    row_counts: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64)
    """Into how many equal bands a segment's output may be cut; likewise its columns and channels."""
    column_counts: tuple[int, ...] = (1, 2, 3, 4, 6, 8, 12, 16)
    channel_counts: tuple[int, ...] = (2, 3, 4, 6, 12)
    nonuniform_counts: tuple[float, ...] = (1.5, 1.75, 2, 2.4, 3, 3.5, 4, 5, 6, 8, 12, 16, 24, 32)
    """The axis's length over that of one tile, in a non-uniform tiling."""
    most_tiles: int = 128
    most_cascaded_bands: int = 6
    """Vela's cascades gain nothing in shorter tiles."""
    most_streamed_strips: int = 4
    """Narrower strips do not keep halos between their bands."""
    longest_segment: int = 64
    """In operators."""
    longest_tail: int = 10
    """How many operators a segment may go on after the last that needs more memory than the model's inputs."""
    most_segment_steps: int = 1200
    """The most operations that one tiled segment may take in Vela's schedule."""
    most_nonuniform_segments: int = 8
    """How many segments get non-uniform tilings in each round, as those are slow to plan."""
    packing_share: float = 0.03
    """A whole tensor is worth storing unpadded if that saves this share of the least peak."""

    # The fast model's allowances.
    latency_cycles: int = 64
    """From the start of a tile's operation to its first result."""
    narrow_columns: int = 32
    narrow_slowdown: float = 1.25
    """A tile of fewer than `narrow_columns` gets worse blocks and shorter bursts."""
    halo_gap_share: float = 0.06
    """Kept halos outlive their neighbours, so that Vela's allocator leaves about this share unused."""
    surviving_gap_share: float = 0.25
    """The share of a first-fit placement's gaps that survives the search of Vela's allocator."""
    flash_bytes_per_step: int = 150
    correction_reach: int = 12
    """How many operators ahead unmeasured segments learn from a measured one."""
    first_overshoot_share: float = 0.1
    """The most of its peak that like segments are charged when one needs more memory than foreseen, the first time."""

    # The shortest path.
    memory_limits: int = 400
    nonuniform_memory_limits: int = 48
    """The number of limits that are solved for at once: for a graph, and for the tiles of one segment."""
    crowded_share: float = 0.88
    crowding_price_share: float = 0.005
    """A segment above `crowded_share` of the limit hampers the allocator, and is charged this share of all cycles."""
    least_step_price_cycles: int = 150
    """What one more operation is first taken to be worth, for its flash and compile time."""
    step_price_factor: float = 4.0
    """How much higher and lower a price is tried after that."""
    long_graph_operators: int = 60
    """A shorter graph is not short of steps, and pays a lower price for them."""
    cycles_worth_in_sram: float = 0.1
    """With no limit on cycles, 1% of SRAM is still not worth more than 10% of them."""

    # The forms of the graph.
    most_variants: int = 2
    close_variant_ratio: float = 1.15
    """A form whose peak is this many times the best one's is dropped."""
    much_longer_ratio: float = 1.15
    """If rules add this many operators, the untouched graph is tiled as well."""
    near_peak_share: float = 0.93
    large_skip_share: float = 1 / 6
    """A skip connection that is this share of the peak is worth computing twice."""
    large_average_share: float = 0.3
    """A global average whose input is this share of the peak is worth summing row by row."""
    most_recomputed_nodes: int = 8
    recomputed_size_share: float = 0.8
    """It is recomputed only from tensors that are at most this share of its size."""
    longest_wait: int = 12
    """Readers that are more operators apart than this never share a tile."""
    hoisted_size_share: float = 0.85
    """Side branches run early if their results are at most this share of the tensor that they free."""
    channel_groups: int = 3
    least_expansion: int = 3
    """A layer that widens its input this many times may run in `channel_groups` parts."""
    most_ordered_outputs: int = 6
    """The outputs of a model with more are left in Vela's order."""

    # Vela's time.
    base_steps: int = 450
    most_steps: int = 1125
    """What a plan may add to Vela's schedule: for a small model, and for the largest."""
    quick_steps: int = 250
    small_model_operators: int = 40
    small_input_bytes: int = 30_000
    """A model that is several times either of these gets as many times `base_steps`."""
    least_rounds: int = 6
    most_rounds: int = 12
    round_budget: int = 10_000
    """The rounds of trial compilations, times a trial's cost: its steps plus its kilobytes of weights."""
    margins: tuple[float, ...] = (0.12, -0.1)
    """Beside each round's best plan goes the best were tiles to cost this share more, by turns."""
    least_gain: float = 0.004
    """A plan must promise this share to be compiled."""
    near_miss: float = 0.15
    """A plan that passes its limit on cycles by less than this share is tried again with more room."""
    short_plan_steps: int = 300
    """A plan of at most this many operations is finished even if first fit leaves wide gaps in it."""
    wide_gap_share: float = 0.05
    """With gaps of this share, a plan is tried again with less room for Vela's buffers."""
    sampled_slowdowns: tuple[float, ...] = (1.1, 1.6)
    sampled_steps: int = 300
    """Where memory is ample, plans this much slower and at most this much longer are compiled for the frontier."""
    cache_ratios: tuple[float, ...] = (1.0, 1.6, 2.5)
    """With the arena in DRAM, the plans that need these multiples of the SRAM cache are tried for speed."""


DEFAULT_PARAMETERS = TilingParameters()
