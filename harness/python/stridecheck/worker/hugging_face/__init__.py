"""Small models of Hugging Face's types, for `--model hf:TYPE`. Only this package imports Transformers for them."""
