"""The models that ci/figures gives to `--model`."""

import torch
import transformers

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def predicting_tokens(module, tokens):
    def batch():
        return torch.randint(3, module.config.vocab_size, (2, tokens))

    return module, batch, lambda module, ids: module(input_ids=ids, labels=ids).loss


def gemma():
    sizes = {"vocab_size": 40, "intermediate_size": 24, "num_key_value_heads": 1, "head_dim": 8}
    return predicting_tokens(
        transformers.GemmaForCausalLM(transformers.GemmaConfig(use_cache=False, **TINY, **sizes)), 10
    )


def opt():
    sizes = {"vocab_size": 40, "ffn_dim": 24, "word_embed_proj_dim": 16, "max_position_embeddings": 16}
    return predicting_tokens(transformers.OPTForCausalLM(transformers.OPTConfig(use_cache=False, **TINY, **sizes)), 10)


def vit():
    config = transformers.ViTConfig(intermediate_size=24, image_size=8, patch_size=4, num_labels=5, **TINY)

    def batch():
        return torch.randn(4, 3, 8, 8), torch.randint(5, (4,))

    def loss(module, data):
        return module(pixel_values=data[0], labels=data[1]).loss

    return transformers.ViTForImageClassification(config), batch, loss


def distilgpt2():
    """It is pretrained, and has 82 million parameters."""
    return predicting_tokens(
        transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False), 16
    )


def small_gpt2():
    """It has a tenth of distilgpt2's parameters."""
    config = transformers.GPT2Config(n_embd=132, n_layer=6, n_head=12, use_cache=False)
    return predicting_tokens(transformers.GPT2LMHeadModel(config), 16)


def billion_llama():
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 21, "num_attention_heads": 32}
    config = transformers.LlamaConfig(vocab_size=32000, num_key_value_heads=4, use_cache=False, **sizes)
    with torch.device("cuda"):
        return predicting_tokens(transformers.LlamaForCausalLM(config), 64)
