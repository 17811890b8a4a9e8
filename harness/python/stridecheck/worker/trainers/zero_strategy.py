"""DeepSpeed under a trainer: what is drawn, and the config that the trainer is given."""

from typing import Any

from ..plan import Plan
from ..subjects import zero, zero_spec
from ..subjects.zero_config import deepspeed_config
from ..subjects.zero_file import leaves_of_file, pin_config
from ..subjects.zero_nvme import offload_to_files
from ..subjects.zero_options import CALL_OPTIONS, NVME_SECTIONS
from ..subjects.zero_spec import prepare_run  # noqa: F401

# The configs of real jobs set these. The subject `deepspeed` searches the other keys, which a file may still pin.
DRAWN_OPTIONS = {
    *("stage", "own_optimizer", "offload_optimizer.device", "offload_optimizer.pin_memory", "offload_optimizer.ratio"),
    *("offload_param.device", "offload_param.pin_memory", "overlap_comm", "reduce_bucket_size", "sub_group_size"),
    *("stage3_prefetch_bucket_size", "stage3_param_persistence_threshold", *NVME_SECTIONS),
}
# These say how the engine is called, which is the trainer's affair.
LOOP_OPTIONS = {"managed_gradient_accumulation", *(option.name for option in CALL_OPTIONS)} - {"torch_autocast"}
# Hugging Face derives these from the model's width.
AUTO_SIZES = ("reduce_bucket_size", "stage3_prefetch_bucket_size", "stage3_param_persistence_threshold")
AUTO_BATCHES = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")


def is_about_the_loop(condition: Any) -> bool:
    features = (feature for term in condition for feature in term.split("|"))
    return any(feature.lstrip("!").partition("=")[0] in {*LOOP_OPTIONS, "autocast", "tied"} for feature in features)


CONTRACT = [exclusion for exclusion in zero.CONTRACT if not is_about_the_loop(exclusion["when"])]


def strategy_spec(settings: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    spec = zero_spec.with_asked_options(zero_spec.spec(), settings, notes)
    options = [option for option in spec["options"] if option["name"] not in LOOP_OPTIONS]
    if not settings.get("config"):
        undrawn = {"values": [], "is_size": False}
        options = [option if option["name"] in DRAWN_OPTIONS else option | undrawn for option in options]
    lacks = [lacked for lacked in spec["lacks"] if not is_about_the_loop(lacked)]
    return spec | {"options": options, "lacks": lacks, "dimensions": ["rate_schedule"]}


def pin_strategy(spec: dict[str, Any], file: str, notes: list[str]) -> dict[str, Any]:
    """What is "auto" in the file is left to the trainer, if that can fill it in."""
    spec = pin_config(spec, file, notes)
    options = spec["pinned"]["engine"]
    if "auto_values" in options:
        options["auto_values"] = "auto" in leaves_of_file(file, [])[0].values() or None
    return spec


def trainer_config(plan: Plan, has_width: bool) -> tuple[dict[str, Any], Any]:
    """The config, and the folder of its NVMe offload, which lasts as long as something refers to it."""
    config = deepspeed_config(plan)
    config["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = True
    if "optimizer" in config:
        config["optimizer"]["params"]["lr"] = plan.learning_rates[0]
    if plan.options.get("auto_values"):
        leave_to_trainer(config, has_width)
    uses_nvme = any(plan.options.get(option) for option in NVME_SECTIONS)
    return config, offload_to_files(config, plan) if uses_nvme else None


def leave_to_trainer(config: dict[str, Any], has_width: bool) -> None:
    config |= dict.fromkeys([*AUTO_BATCHES, "gradient_clipping"], "auto")
    for section in ("fp16", "bf16"):
        config.setdefault(section, {})["enabled"] = "auto"
    if has_width and config["zero_optimization"]["stage"] > 0:
        config["zero_optimization"] |= dict.fromkeys(AUTO_SIZES, "auto")
    if "optimizer" in config:
        config["optimizer"]["params"] |= {"lr": "auto", "weight_decay": "auto"}
