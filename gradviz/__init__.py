"""Draw PyTorch's autograd graph, including what it did not record, and name the line at fault."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["Finding", "Picture", "Run", "Weight", "Weights", "draw", "trace"]

if TYPE_CHECKING:
    from .entry.public import Finding, Picture, Run, Weight, Weights, draw, trace
else:

    def __getattr__(name: str) -> Any:
        """Load the package when one of its names is first used, so that `import gradviz` is quick.

        It is loaded all at once, and so before a trace begins to record.
        """
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(".entry.public", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: Any) -> None:
    from .entry.ipython import load

    load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from .entry.ipython import unload

    unload(shell)
