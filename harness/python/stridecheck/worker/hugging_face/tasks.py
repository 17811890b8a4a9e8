"""What each kind of model is trained for, and a batch that fits. A batch has the keys of Hugging Face's collators."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

from ..errors import Unusable
from .sizes import FRAMES, TOKENS

Batch = dict[str, Tensor]

ROWS = 2
IGNORED_LABEL = -100
# The ids below it are those of padding, of a start and of an end.
FIRST_WORD = 3
SAMPLES_OF_SOUND = 4 * FRAMES


def words(config: Any, count: int = TOKENS) -> Tensor:
    return torch.randint(FIRST_WORD, config.vocab_size, (ROWS, count))


def padding_mask(length: int, has_padding: bool) -> Tensor:
    """The first row is whole, as the longest is where a collator pads. Each other keeps two thirds at least."""
    lengths = (
        torch.randint(length - length // 3, length + 1, (ROWS, 1)) if has_padding else torch.tensor([[length]] * ROWS)
    )
    lengths[0] = length
    return (torch.arange(length) < lengths).long()


def padded_labels(labels: Tensor, mask: Tensor) -> Tensor:
    return labels.masked_fill(mask == 0, IGNORED_LABEL)


def text(config: Any, has_padding: bool) -> Batch:
    ids, mask = words(config), padding_mask(TOKENS, has_padding)
    return {"input_ids": ids * mask, "attention_mask": mask, "labels": padded_labels(ids, mask)}


def target_text(config: Any, has_padding: bool, count: int) -> Tensor:
    return padded_labels(words(config, count), padding_mask(count, has_padding))


def text_and_target(config: Any, has_padding: bool) -> Batch:
    return text(config, has_padding) | {"labels": target_text(config, has_padding, TOKENS - 1)}


def sound(config: Any, has_padding: bool) -> Batch:
    """A model takes a wave, or else frames of features. Whisper's frames come last, and are never masked."""
    if hasattr(config, "num_mel_bins"):
        return {"input_features": torch.randn(ROWS, config.num_mel_bins, FRAMES)}
    for key in ("input_feat_per_channel", "feature_projection_input_dim"):
        if hasattr(config, key):
            features = torch.randn(ROWS, FRAMES, getattr(config, key))
            return {"input_features": features, "attention_mask": padding_mask(FRAMES, has_padding)}
    wave = torch.randn(ROWS, SAMPLES_OF_SOUND)
    return {"input_values": wave, "attention_mask": padding_mask(SAMPLES_OF_SOUND, has_padding)}


def sound_and_target(config: Any, has_padding: bool) -> Batch:
    """CTC needs more frames than labels."""
    return sound(config, has_padding) | {"labels": target_text(config, has_padding, 3)}


def images(config: Any, has_padding: bool) -> Batch:
    side = getattr(config, "image_size", 16)
    pixels = torch.randn(ROWS, config.num_channels, side, side)
    return {"pixel_values": pixels, "labels": torch.randint(config.num_labels, (ROWS,))}


def with_ignored_labels(batch: Batch) -> Batch:
    """Each row ignores some of its labels, as those of a prompt are. Its second always counts."""
    labels = batch["labels"]
    if labels.dim() < 2:
        return batch
    is_ignored = torch.rand(labels.shape) < 0.5
    is_ignored[:, 1] = False
    return batch | {"labels": labels.masked_fill(is_ignored, IGNORED_LABEL)}


class Task(NamedTuple):
    name: str
    auto_class: str
    batch: Callable[[Any, bool], Batch]


# A type has the first of these that Transformers has a model for.
TASKS = [
    Task("speech with a decoder", "AutoModelForSpeechSeq2Seq", sound_and_target),
    Task("speech with CTC", "AutoModelForCTC", sound_and_target),
    Task("text to text", "AutoModelForSeq2SeqLM", text_and_target),
    Task("masked text", "AutoModelForMaskedLM", text),
    Task("causal text", "AutoModelForCausalLM", text),
    Task("image classes", "AutoModelForImageClassification", images),
]


def task_of(model_type: str) -> Task:
    config_class = transformers.CONFIG_MAPPING[model_type]
    for task in TASKS:
        if config_class in getattr(transformers, task.auto_class)._model_mapping:
            return task
    raise Unusable(f"Transformers has no model of it for {', '.join(task.name for task in TASKS)}")
