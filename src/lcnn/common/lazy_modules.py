"""Modules that are imported on first use, because `lcnn predict` rarely needs them.

A dataclass or a named tuple evaluates its annotations, so its fields use the alias `CsrArray`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["CsrArray", "narwhals", "sparse", "special"]


class _LazyModule:
    """Forwards attributes to a module. Unlike `importlib.util.LazyLoader`, it is local to lcnn."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Introspection must not trigger the import.
            raise AttributeError(name)
        setattr(self, name, value := getattr(import_module(self._module_name), name))
        return value


if TYPE_CHECKING:
    import narwhals
    from scipy import sparse, special
else:
    narwhals, sparse, special = map(_LazyModule, ("narwhals", "scipy.sparse", "scipy.special"))

type CsrArray = sparse.csr_array
