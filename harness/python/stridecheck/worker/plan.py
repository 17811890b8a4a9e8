"""Cases as the driver sends them, with every value filled in. This needs no PyTorch.

An exported script holds a plan as a literal of its fields and properties. So a plan has no methods but `read`.
"""

import math
from dataclasses import dataclass, field
from typing import Any

# A mesh's axes in rank order: neighbouring ranks differ in the last one. A JSON object does not keep this order.
AXES = ("pp", "dp_replicate", "dp", "ep", "cp", "tp")


@dataclass
class Call:
    """One call of a layer, and what makes a loss of its output."""

    layer: int
    weighting: Any = None
    x: Any = None
    dtype: str = "float32"
    source: int | None = None
    labels: Any = None
    spike: Any = None


@dataclass
class TensorPlan:
    # Its first values on each rank, and then those in a model that is about to load a checkpoint.
    starts: list[list[float]]
    shape: list[int]
    dtype: str
    strides: list[int] | None
    offset: int
    role: str  # "trained", "frozen", "buffer", or "spare buffer" for one that no layer has


@dataclass
class LayerPlan:
    kind: str
    tensors: list[int]
    padding_idx: int | None
    sparse: bool


@dataclass
class Plan:
    """A training case. docs/python.md lists what an adapter may read."""

    device: str
    world: int
    dtype: str
    master_weights: bool
    optimizer: str
    learning_rates: list[float]
    momentum: float
    weight_decay: float
    epsilon: float
    clip: float
    accumulation: int
    accumulation_dtype: str | None
    communication_dtype: str | None
    scaling: dict[str, Any] | None
    options: dict[str, Any]
    unused_gradient_is_zero: bool
    scale_grows_late: bool
    resume_after: int | None
    # The micro-batches, by step and data-parallel index. One is a list of calls, or a seed for a user's model.
    steps: list[list[list[Any]]]
    # The parameter group of each of the model's places.
    groups: list[int] = field(default_factory=list)
    tensors: list[TensorPlan] = field(default_factory=list)
    layers: list[LayerPlan] = field(default_factory=list)
    seed: int = 0
    # The number of elements in the whole model.
    elements: int = 0
    # The number of ranks at each step.
    worlds: list[int] = field(default_factory=list)
    # For each rank, the data-parallel index whose micro-batches it trains on.
    data_indices: list[int] = field(default_factory=list)
    # The size of each axis, in row-major rank order.
    mesh: dict[str, int] = field(default_factory=dict)
    # The factor on every learning rate, by the number of updates made so far. A skipped step is no update.
    rate_factors: list[float] = field(default_factory=list)
    # The rest is for a user's model. Each step's loss is multiplied by its factor.
    loss_factors: list[float] = field(default_factory=list)
    # If it is set, `dtype` is float32, and the model computes in this dtype under autocast.
    autocast_dtype: str | None = None
    float32_buffers: bool = False
    float32_norms: bool = False
    own_model_leaves_out_parameters: bool = True
    # The "type", "given" and "config" of a Hugging Face model, which then takes the place of the user's.
    architecture: dict[str, Any] | None = None
    # The engine under a trainer.
    strategy: str | None = None

    def __post_init__(self) -> None:
        self.worlds = self.worlds or [len(step) for step in self.steps]
        self.data_indices = self.data_indices or list(range(self.world))
        self.mesh = self.mesh or {"dp": self.world}
        self.rate_factors = self.rate_factors or [1.0] * (len(self.steps) + 1)

    @staticmethod
    def read(members: dict[str, Any]) -> "Plan":
        plan = Plan(**members)
        plan.mesh = {axis: plan.mesh[axis] for axis in AXES if axis in plan.mesh}
        plan.tensors = [TensorPlan(**tensor) for tensor in members.get("tensors", [])]
        plan.layers = [LayerPlan(**layer) for layer in members.get("layers", [])]
        if plan.layers:
            plan.steps = [[read_batches(batches) for batches in step] for step in plan.steps]
        return plan

    @property
    def resumes(self) -> bool:
        return self.resume_after is not None

    @property
    def strategy_is_an_fsdp(self) -> bool:
        return self.strategy in ("fsdp", "fsdp2")

    @property
    def has_inputs(self) -> bool:
        return any(call.x is not None or call.source is not None for batch in batches_of(self) for call in batch)

    @property
    def has_spikes(self) -> bool:
        return any(call.spike is not None for batch in batches_of(self) for call in batch)

    @property
    def may_leave_out_parameters(self) -> bool:
        if not self.layers:
            return self.own_model_leaves_out_parameters
        return any(len({call.layer for call in batch}) < len(self.layers) for batch in batches_of(self))

    @property
    def ranks_use_other_layers(self) -> bool:
        if not self.layers:
            return False
        return any(layers_called(batches) != layers_called(step[0]) for step in self.steps for batches in step)

    @property
    def sets_windows_by_hand(self) -> bool:
        return any(len(step[0]) != self.accumulation for step in self.steps)

    @property
    def has_rate_schedule(self) -> bool:
        return set(self.rate_factors) != {1}

    @property
    def keeps_masters(self) -> bool:
        dtypes = [tensor.dtype for tensor in self.tensors] or [self.dtype]
        return self.master_weights and any(dtype in ("float16", "bfloat16") for dtype in dtypes)

    @property
    def has_fused_adam(self) -> bool:
        """Such a kernel works out Adam's bias corrections in float32, where PyTorch's optimizers use float64."""
        return bool(self.options.get("own_optimizer"))

    @property
    def has_buffers(self) -> bool:
        return any(tensor.role.endswith("buffer") for tensor in self.tensors)

    @property
    def has_spare_buffer(self) -> bool:
        return any(tensor.role == "spare buffer" for tensor in self.tensors)

    @property
    def has_strides(self) -> bool:
        return any(tensor.strides is not None for tensor in self.tensors)

    @property
    def optimizer_class(self) -> str:
        return {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}[self.optimizer]

    @property
    def optimizer_settings(self) -> dict[str, Any]:
        if self.optimizer != "sgd":
            return {"eps": self.epsilon, "weight_decay": self.weight_decay}
        settings = {"momentum": self.momentum, "weight_decay": self.weight_decay}
        return {key: value for key, value in settings.items() if value}


def read_batches(batches: list[list[dict[str, Any]]]) -> list[list[Call]]:
    return [[Call(**call) for call in batch] for batch in batches]


def batches_of(plan: Plan) -> list[list[Call]]:
    """Every micro-batch of a generated model. It is empty for a user's model, which has no calls."""
    if not plan.layers:
        return []
    return [batch for step in plan.steps for batches in step for batch in batches]


def layers_called(batches: list[list[Call]]) -> list[list[int]]:
    return [[call.layer for call in batch] for batch in batches]


@dataclass
class EmbeddingPlan:
    device: str
    world: int
    dtype: str
    table: list[list[float]]
    by_columns: bool
    padding_idx: int | None
    sparse: bool
    resized_rows: int | None
    ids: list[int]
    id_dtype: str
    shape: list[int]
    strides: list[int]
    offset: int
    rows_for_ids: list[float]  # The output's gradient, or the hidden states.
    cross_entropy: bool
    smoothing: float


@dataclass
class View:
    """An argument of a collective: a view of a storage, whose other elements are guards."""

    argument: str
    shape: list[int]
    strides: list[int]
    offset: int
    conjugate: bool
    negative: bool
    storage: Any  # Its size in bytes, which follow the request; or, in a script, its values.


@dataclass
class CollectivePlan:
    """One call. Ranks count within its group, unless they are called global."""

    device: str
    members: list[int] | None  # The global ranks of a sub-group.
    mode: str  # "blocking", "coalesced" or "asynchronous", for all the calls of a case.
    waits: list[list[int]]  # By rank, the order in which it waits for them.
    label: str  # Goes before the names of this call's arguments.
    world: int
    operation: str
    dtype: str
    reduce_op: str
    factor: float
    root: int
    peer: int
    global_root: int
    global_peer: int
    in_place: bool
    stacked: bool
    splits: list[list[int]] | None  # By sender and receiver.
    views: list[list[View]]  # By rank.

    @staticmethod
    def read(members: dict[str, Any]) -> "CollectivePlan":
        plan = CollectivePlan(**members)
        plan.views = [[View(**view) for view in views] for views in members["views"]]
        return plan

    @property
    def combiner(self) -> str:
        """The torch function that reduces two tensors."""
        names = {"product": "mul", "min": "minimum", "max": "maximum"}
        names.update(band="bitwise_and", bor="bitwise_or", bxor="bitwise_xor")
        return names.get(self.reduce_op, "add")


@dataclass
class ProgramPlan:
    """Operators on placed tensors. docs/protocol.md describes its inputs and steps."""

    device: str
    # Each axis as its name and its size, from the outermost on.
    mesh: list[list[Any]]
    inputs: list[dict[str, Any]]
    steps: list[dict[str, Any]]
    gradient_placements: dict[str, Any]
    has_transposed_gradient: bool

    @property
    def world(self) -> int:
        return int(math.prod(size for _, size in self.mesh))


@dataclass
class TransformerPlan:
    """A case of the suite `parallel`. docs/parallel.md describes the members that a case file has too."""

    device: str
    dtype: str
    seed: int

    blocks: int
    width: int
    key_value_heads: int
    queries_per_key: int
    head_width: int
    inner_width: int
    vocabulary: int
    norm: str
    norm_epsilon: float
    causal: bool
    positions: bool
    biases: bool
    gated: bool
    query_key_norm: bool
    reused_mlp: bool
    shared_scale: bool
    tied: bool
    label_smoothing: float
    experts: int
    experts_per_token: int
    idle_expert: bool
    shared_expert: bool
    balance_loss: bool
    balance_factor: float
    several_outputs: bool
    strided_outputs: bool
    dropout: bool
    frozen: list[str]

    micro_batches: int
    rows: int
    tokens: int
    padding: bool
    token_weighted: bool

    adam: bool
    adam_epsilon: float
    learning_rate: float
    momentum: float
    clip: float
    scaling: dict[str, Any] | None
    options: dict[str, Any]

    # Each weight's first values, by its name.
    start: dict[str, Any]
    # For each engine in turn: its `mesh`, the parts of its `stages`, and its `steps`. docs/protocol.md describes them.
    phases: list[dict[str, Any]]


@dataclass
class FunctionPlan:
    """A case of a user's sharded function."""

    device: str
    mesh: list[Any]
    inputs: list[dict[str, Any]]
    outputs: list[str]
    output_gradients: list[Any]


@dataclass
class Script:
    """What an exported script needs beside its case."""

    backend: str
    processes: int
    # Why one device rejects the input. It is empty if one device takes it.
    rejection: str
    # The allowed error of each element, for what is not compared exactly.
    tolerances: dict[str, Any]
    # The last step that is compared. After it the right result depends on rounding.
    last_step: int
    # A rank that takes longer counts as hung.
    seconds: int


@dataclass
class Watch:
    """One result that a script compares, of a user's own model."""

    step: int
    # Its key in a report, and its position there if that is a list of tensors.
    key: str
    name: str
    # The allowed error of each watched element, or of a number.
    bounds: list[float]
    index: int = 0
    elements: list[int] = field(default_factory=list)
    # The largest share by which the whole tensor's change may be too large or too small.
    slope: float | None = None
    # A buffer is watched on one rank, and has its right values here.
    rank: int | None = None
    values: list[float] | None = None
