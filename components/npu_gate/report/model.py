"""report.json. Fields may be added within a schema version; none changes its meaning."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, defer_build=True, populate_by_name=True, serialize_by_alias=True, protected_namespaces=()
    )


class Figures(Record):
    sram_bytes: int = Field(description="All that the model needs in SRAM, the runtime's share included.")
    flash_bytes: int = Field(description="The size of the compiled file.")
    dram_bytes: int
    cycles: int | None = Field(description="Estimated, CPU operators included. Null if some part has no estimate.")
    latency_ms: float | None
    cpu_operators: int
    accuracy: float | None = Field(default=None, description="Per cent, by the metric named in `accuracy`.")


class Budget(Record):
    budget: str = Field(description="The figure that is limited, or `accuracy_drop`.")
    limit: int | float
    actual: int | float | None
    is_minimum: bool = False
    origin: Literal["user", "target", "baseline"] = "user"
    within_error: bool = Field(default=False, description="The figure is nearer the limit than its known error.")

    @property
    def headroom(self) -> float | None:
        return None if self.actual is None else (self.actual - self.limit) * (1 if self.is_minimum else -1)

    @property
    def met(self) -> bool:
        return self.headroom is not None and self.headroom >= 0


class Blame(Record):
    name: str = Field(description="A layer or a tensor.")
    detail: str


class Violation(Record):
    budget: str
    limit: int | float | None = None
    actual: int | float | None = None
    excess: int | float | None = None
    message: str
    blame: tuple[Blame, ...] = ()


class Compiler(Record):
    version: str
    arguments: tuple[str, ...] = Field(description="With these, `vela model.tflite` gives the compiled file again.")


class Memory(Record):
    name: str
    port: str
    holds: tuple[str, ...]
    timing: dict[str, int | float]


class Target(Record):
    name: str
    npu: str
    system_config: str
    memory_mode: str
    clock_hz: float
    constants: str
    arena: str
    cache: str
    memories: tuple[Memory, ...]
    capacities: dict[str, int | None]
    source: str = ""


class Edge(Record):
    """An input or an output."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None
    zero_point: int | None
    arena_offset: int | None


class LiveTensor(Record):
    name: str
    size_bytes: int
    layout: str


class Moment(Record):
    layer: str
    sram_bytes: int


class MemoryUse(Record):
    arena_bytes: int = Field(description="The size to give TFLM's arena: `tensor_bytes` and `reserve_bytes`.")
    tensor_bytes: int
    reserve_bytes: int
    cache_bytes: int = Field(description="The SRAM cache, where the arena is in DRAM.")
    constant_bytes: int
    command_stream_bytes: int
    timeline: tuple[Moment, ...] = ()
    peak_layer: str | None = None
    peak_tensors: tuple[LiveTensor, ...] = ()


class Layer(Record):
    """One of the user's layers, summed over the pieces that scheduling cut it into."""

    name: str
    kind: str
    on_npu: bool
    cpu_reason: str | None = None
    pieces: int = 1
    cycles: int | None = None
    compute_cycles: int | None = Field(default=None, description="The rest of `cycles` is spent waiting for memory.")
    macs: int = 0
    sram_bytes: int = 0
    weights: int = 0
    weight_bytes: int = 0


class Accuracy(Record):
    metric: Literal["top1", "agreement", "signal", "custom"]
    value: float
    original: float | None = Field(description="Null, like all that compares with it, for a file that came compiled.")
    drop: float | None
    interval: tuple[float, float] | None = Field(description="95% confidence, for `value`.")
    drop_error: float | None
    samples: int
    agreement: float | None
    snr_db: float | None
    measured_on: Literal["reference kernels", "simulator"]
    data_sha256: str


class Stage(Record):
    """What the model was like after a stage. Before `compile`, figures are those of stock Vela's best build."""

    name: str
    description: str
    figures: Figures | None = None


class Rewrite(Record):
    name: str
    description: str
    sram_bytes_saved: int
    cycles_saved: int
    flash_bytes_saved: int


class Point(Record):
    label: str
    figures: Figures
    stock: bool = False
    chosen: bool = False


class Schedule(Record):
    stock: Figures = Field(description="The best of Vela's own builds, by the same budgets and objective.")
    rewrites: tuple[Rewrite, ...] = ()
    frontier: tuple[Point, ...] = ()
    floor_bytes: int | None = Field(default=None, description="No exact schedule needs less SRAM for its tensors.")
    dropped: tuple[str, ...] = ()


class CompressedLayer(Record):
    name: str
    sparsity: float
    distinct_values: int


class Compression(Record):
    methods: tuple[str, ...]
    fine_tuned: bool = False
    layers: tuple[CompressedLayer, ...] = ()
    frontier: tuple[Point, ...] = ()
    shortfall: str | None = Field(default=None, description="What meeting the budgets would cost in accuracy.")


class Verification(Record):
    status: Literal["identical", "differs", "checked", "faulty", "not simulated"] = Field(
        description="checked: it ran without a fault, but there was nothing to compare its outputs with."
    )
    summary: str
    samples: int = 0
    largest_difference: float | None = None
    cause: str | None = Field(default=None, description="The operator and the lowering that a difference comes from.")


class Change(Record):
    figure: str
    before: int | float | None
    after: int | float | None


class Baseline(Record):
    location: str
    version: str | None = Field(description="Null for a first release.")
    changes: tuple[Change, ...] = ()
    differences: tuple[str, ...] = Field(default=(), description="What else changed: compiler, system, data.")


class Advice(Record):
    text: str
    measured: bool = Field(description="Whether the gain was found by compiling again.")
    sram_bytes_saved: int = 0
    cycles_saved: int = 0
    flash_bytes_saved: int = 0


class Estimate(Record):
    """Where `cycles` comes from and how far to trust it."""

    method: str
    npu_cycles: int | None
    cpu_cycles: int
    known_error_percent: float
    calibration: str | None = None


class Source(Record):
    name: str
    sha256: str
    format: str


class Provenance(Record):
    source: Source
    versions: dict[str, str]
    settings: dict[str, Any]


class Report(Record):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    passed: bool
    sha256: str = Field(description="Of the compiled file that was judged.")
    figures: Figures
    violations: tuple[Violation, ...]
    budgets: tuple[Budget, ...]
    target: Target
    compiler: Compiler
    estimate: Estimate
    memory: MemoryUse
    inputs: tuple[Edge, ...]
    outputs: tuple[Edge, ...]
    layers: tuple[Layer, ...]
    stages: tuple[Stage, ...]
    accuracy: Accuracy | None = None
    compression: Compression | None = None
    schedule: Schedule | None = None
    verification: Verification
    baseline: Baseline | None = None
    advice: tuple[Advice, ...] = ()
    notes: tuple[str, ...] = ()
    provenance: Provenance
    artifacts: dict[str, str] = Field(default={}, description="The SHA-256 of each file that belongs to the verdict.")

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"
