"""Checks that distributed code computes what one device would.

The `stridecheck` command is a C++ program. This package starts it, and holds the Python that it runs. Importing the
package loads no PyTorch. docs/pytest.md describes the names below.
"""

from .api import Options, check, check_sharded, replay
from .report import CheckFailed, Finding, Report, SetupError

__all__ = ["CheckFailed", "Finding", "Options", "Report", "SetupError", "check", "check_sharded", "replay"]


def __getattr__(name: str) -> str:
    # The version is looked up on demand, because the worker also imports this package where pip did not install it.
    if name == "__version__":
        from importlib import metadata

        try:
            return metadata.version(__name__)
        except metadata.PackageNotFoundError:
            raise AttributeError("this copy of stridecheck has no __version__, as pip did not install it") from None
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
