"""A name for an estimator from outside boldkit that changes whenever its parameters or its code do."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions, version
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import joblib
import numpy as np

from boldkit.files import digest

# What Python and scikit-learn attach to a class on their own, some of it only after use.
_INCIDENTAL = (
    "_abc_",
    "__slotnames__",
    "__dataclass_",
    "__dict__",
    "__weakref__",
    "_sklearn_",
    "__firstlineno__",
)


def fingerprint(value: Any) -> str:
    """Of its state, of the loaded code that it reaches, of that code's files, and of libraries' versions."""
    walk = _Walk()
    return digest([walk.describe(value), sorted(walk.sources.items())])


class _Walk:
    def __init__(self) -> None:
        self.seen: dict[int, tuple[int, Any]] = {}  # keeping each object keeps its id its own
        self.sources: dict[str, str] = {}

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            return repr(value)
        if isinstance(value, list | tuple) and not value:
            return []
        if id(value) in self.seen:
            return ["again", self.seen[id(value)][0]]
        self.seen[id(value)] = len(self.seen), value
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            value = value.detach().cpu().double().numpy()
        if isinstance(value, np.ndarray) and value.dtype != object:
            return joblib.hash(value, coerce_mmap=True)
        if type(value) in (list, tuple):
            return list(map(self.describe, value))
        if type(value) is dict:
            return [[self.describe(key), self.describe(item)] for key, item in value.items()]
        if isinstance(value, set | frozenset):
            return sorted(map(fingerprint, value))
        if isinstance(value, ModuleType):
            self._follow(value.__name__)
            return value.__name__
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, self.describe(value.co_consts)]
        if isinstance(value, FunctionType | type):
            return [value.__qualname__, self._definition(value)]
        if isinstance(value, staticmethod | classmethod | property):
            return self.describe(value.fget if isinstance(value, property) else value.__func__)
        try:
            parts = value.__reduce_ex__(4)
        except Exception:  # such as an open file, which has no bearing that could be read
            return self.describe(type(value))
        listed = [list(part) if isinstance(part, Iterator) else part for part in parts]
        return parts if isinstance(parts, str) else self.describe(listed)

    def _definition(self, value: FunctionType | type) -> Any:
        is_local = self._follow(value.__module__ or "__main__")
        if isinstance(value, type):
            members = {key: item for key, item in vars(value).items() if not key.startswith(_INCIDENTAL)}
            return self.describe([list(value.__bases__), members]) if is_local else value.__module__
        held = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                held.append(cell.cell_contents)
        if not is_local:  # a library's function may still wrap the user's
            return [value.__module__, self.describe([item for item in held if callable(item)])]
        names = dict.fromkeys(_names(value.__code__))
        for name in names:  # it may import one of these when it runs
            if name not in value.__globals__ and (path := _file_of(name)) and not _is_installed(path):
                self._follow(name)
        used = {name: value.__globals__[name] for name in names if name in value.__globals__}
        return self.describe([value.__code__, value.__defaults__, value.__kwdefaults__, held, used])

    def _follow(self, module: str) -> bool:
        """Record a module, and the local ones that it imports. Returns whether it is the user's own."""
        package, path = module.partition(".")[0], _file_of(module)
        if package in sys.stdlib_module_names or package == "boldkit":
            return False
        # The rest of a script or a notebook is not the model's, and changes as models are added.
        if module == "__main__" or path is None:
            return module == "__main__" or package not in _distributions()
        is_local = not _is_installed(path)
        if module not in self.sources:
            text = path.read_bytes()
            self.sources[module] = hashlib.sha256(text).hexdigest()
            self.sources |= {f"{name} ": version(name) for name in _distributions().get(package, [])}
            for other in _imports(text, module, path) if is_local else ():
                self._follow(other)
        return is_local


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _imports(text: bytes, module: str, path: Path) -> Iterator[str]:
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    with suppress(SyntaxError, ValueError, ImportError):  # a compiled module, or one that is being edited
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _file_of(module: str) -> Path | None:
    """Found without importing anything, and alike whether or not it is imported yet."""
    search, origin, parts = None, None, module.split(".")
    for depth in range(1, len(parts) + 1):
        name = ".".join(parts[:depth])
        loaded = getattr(sys.modules.get(name), "__spec__", None)
        if (spec := loaded or PathFinder.find_spec(name, search)) is None:
            return None
        search, origin = list(spec.submodule_search_locations or []), spec.origin
    return Path(origin) if origin and Path(origin).is_file() else None


def _is_installed(path: Path) -> bool:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return any(path.is_relative_to(folder) for folder in folders)


_distributions = cache(packages_distributions)
