"""Small plans, as the driver would send them."""


def training_plan(weightings=((3, 5),), **members):
    """One probe whose weight starts at 1. In each step, the gradient on each data-parallel index is its weighting."""
    world = members.get("world", len(weightings[0]))
    tensor = {"starts": [[1]] * (world + 1), "shape": [1], "dtype": "float32", "strides": None, "offset": 0}
    return {
        "device": "cpu",
        "world": world,
        "dtype": "float32",
        "master_weights": True,
        "optimizer": "sgd",
        "learning_rates": [1.0],
        "momentum": 0.0,
        "weight_decay": 0.0,
        "epsilon": 1e-8,
        "clip": 0.0,
        "accumulation": 1,
        "accumulation_dtype": None,
        "communication_dtype": None,
        "scaling": None,
        "options": {},
        "unused_gradient_is_zero": False,
        "scale_grows_late": False,
        "resume_after": None,
        "steps": [[[[{"layer": 0, "weighting": [weighting]}]] for weighting in step] for step in weightings],
        "groups": [0],
        "tensors": [{**tensor, "role": "trained"}],
        "layers": [{"kind": "probe", "tensors": [0], "padding_idx": None, "sparse": False}],
        **members,
    }
