"""A model whose tensors are too large to travel to the driver. harness/bridge/large_model.hpp has the invariants.

tensor_files.py               tensors in files that are named by their content
on_ranks.py                   puts a rank's weights and gradients there
../reference/scan.py          reads all of their elements, and chooses an excerpt of each parameter
../reference/excerpt_runs.py  the reference's runs on those excerpts
"""

MOST_PARAMETERS_OF_A_SMALL_MODEL = 2_000_000
