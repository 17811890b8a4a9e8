"""Cases as the driver sends them, with every value filled in. This needs no PyTorch."""

from dataclasses import dataclass, field
from typing import Any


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
    starts: list[list[float]]  # By rank. The last is for a model that is about to load a checkpoint.
    shape: list[int]
    dtype: str
    strides: list[int] | None
    offset: int
    role: str  # "trained", "frozen" or "buffer"


@dataclass
class LayerPlan:
    kind: str
    tensors: list[int]
    padding_idx: int | None
    sparse: bool

    def constructor(self, tensors: list[TensorPlan]) -> tuple[str, dict[str, Any]]:
        """The name of the class in layers.py or torch.nn, and its arguments. A probe takes its tensors instead."""
        if self.kind in ("probe", "buffered_probe", "complex_view"):
            return self.kind.title().replace("_", ""), {}
        shape = tensors[self.tensors[0]].shape
        rows, width = shape[0], shape[min(1, len(shape) - 1)]
        table = {"num_embeddings": rows, "embedding_dim": width}
        linear = {"in_features": width, "out_features": rows}
        encoder = {"dim_feedforward": 2 * width, "dropout": 0.0, "activation": "gelu", "layer_norm_eps": 0.25}
        constructors: dict[str, tuple[str, dict[str, Any]]] = {
            "linear": ("Linear", linear),
            "head": ("Linear", {**linear, "bias": False}),
            "convolution": (
                "Convolution",
                {"in_channels": width, "out_channels": width, "kernel_size": (3, 1), "padding": (1, 0)},
            ),
            "token_embedding": ("Embedding", {**table, "padding_idx": self.padding_idx, "sparse": self.sparse}),
            "position_embedding": ("Positions", table),
            "norm": ("LayerNorm", {"normalized_shape": width, "eps": 0.25}),
            "attention": ("Attention", {"embed_dim": width, "num_heads": 1}),
            "encoder": ("Encoder", {"d_model": width, "nhead": 1, **encoder}),
        }
        return constructors[self.kind]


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
    steps: list[list[list[Any]]]  # By step, rank and micro-batch.
    groups: list[int] = field(default_factory=list)
    tensors: list[TensorPlan] = field(default_factory=list)
    layers: list[LayerPlan] = field(default_factory=list)
    seed: int = 0
    elements: int = 0  # Of the whole model.

    @staticmethod
    def read(members: dict[str, Any]) -> "Plan":
        plan = Plan(**members)
        plan.tensors = [TensorPlan(**tensor) for tensor in members.get("tensors", [])]
        plan.layers = [LayerPlan(**layer) for layer in members.get("layers", [])]
        for batches in (batches for step in plan.steps for batches in step if plan.layers):
            batches[:] = [[Call(**call) for call in batch] for batch in batches]
        return plan

    @property
    def batches(self) -> list[list[Call]]:
        return [batch for step in self.steps for batches in step for batch in batches if self.layers]

    def calls_have(self, member: str) -> bool:
        return any(getattr(call, member) is not None for batch in self.batches for call in batch)

    @property
    def may_leave_out_parameters(self) -> bool:
        return not self.layers or any(len({call.layer for call in b}) < len(self.layers) for b in self.batches)

    @property
    def ranks_use_other_layers(self) -> bool:
        used = [
            [[[call.layer for call in batch] for batch in rank] for rank in step] for step in self.steps if self.layers
        ]
        return any(rank != step[0] for step in used for rank in step)

    @property
    def sets_windows_by_hand(self) -> bool:
        return any(len(step[0]) != self.accumulation for step in self.steps)

    @property
    def changes_world(self) -> bool:
        return any(len(step) != self.world for step in self.steps)

    @property
    def keeps_masters(self) -> bool:
        dtypes = [tensor.dtype for tensor in self.tensors] or [self.dtype]
        return self.master_weights and any(dtype in ("float16", "bfloat16") for dtype in dtypes)

    @property
    def has_buffers(self) -> bool:
        return any(tensor.role == "buffer" for tensor in self.tensors)

    @property
    def has_strides(self) -> bool:
        return any(tensor.strides is not None for tensor in self.tensors)

    @property
    def has_complex(self) -> bool:
        return any(tensor.dtype.startswith("complex") for tensor in self.tensors)

    @property
    def has_sparse(self) -> bool:
        return any(layer.sparse for layer in self.layers)

    @property
    def optimizer_class(self) -> str:
        return {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}[self.optimizer]

    @property
    def optimizer_settings(self) -> dict[str, Any]:
        if self.optimizer != "sgd":
            return {"eps": self.epsilon, "weight_decay": self.weight_decay}
        return {key: value for key in ("momentum", "weight_decay") if (value := getattr(self, key))}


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
        return CollectivePlan(**{**members, "views": [[View(**view) for view in rank] for rank in members["views"]]})

    @property
    def has_lazy_views(self) -> bool:
        return any(view.conjugate or view.negative for rank in self.views for view in rank)

    @property
    def combiner(self) -> str:
        """The torch function that reduces two tensors."""
        names = {"product": "mul", "min": "minimum", "max": "maximum"}
        names.update(band="bitwise_and", bor="bitwise_or", bxor="bitwise_xor")
        return names.get(self.reduce_op, "add")


@dataclass
class Script:
    """What an exported script needs beside its case."""

    subject: str
    backend: str
    processes: int
    heading: list[str]
    rejection: str  # Why one device rejects the input, if it does.
    tolerances: dict[str, Any]  # For what is not compared exactly.
    last_step: int = 0  # After it the right result depends on rounding.


def backend_for(subject: str, device: str) -> str:
    if device == "cpu":
        return "gloo"
    return "cpu:gloo,cuda:nccl" if subject == "fsdp2" else "nccl"  # FSDP2 offloads shards that it then gathers.
