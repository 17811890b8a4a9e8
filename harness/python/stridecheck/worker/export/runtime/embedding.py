"""A script's check of an embedding case."""

from typing import Any

from ...embedding import WholeEmbedding, run_embedding
from ...plan import EmbeddingPlan, Script
from .compare import agrees


def check_embedding(plan: EmbeddingPlan, script: Script, embedding_class: Any) -> bool:
    got = run_embedding(plan, embedding_class)
    expected = run_embedding(plan, WholeEmbedding)
    results = [agrees(script, name, got[name], expected[name]) for name in got]
    return all(results)


def check_rejected_embedding(plan: EmbeddingPlan, script: Script, embedding_class: Any) -> bool:
    """One device rejects this input, so the embedding is wrong if it gives a result."""
    print(run_embedding(plan, embedding_class), flush=True)
    return False
