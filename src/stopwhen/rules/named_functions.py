"""Stop functions that a rule's JSON form can ask for by name."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TypeAlias, TypeVar

from stopwhen.errors import RequestError, StopwhenError

Functions: TypeAlias = Mapping[str, Callable[..., object]]
_Callable = TypeVar("_Callable", bound=Callable[..., object])

_MARK = "__stop_function__"

#: Every function marked in this process. A server offers only those that it was told to load.
marked_functions: dict[str, Callable[..., object]] = {}


def stop_function(function: _Callable) -> _Callable:
    """Let `{"type": "function", "name": ...}` ask for this function by its name."""
    setattr(function, _MARK, function.__name__)
    marked_functions[function.__name__] = function
    return function


def marked_name(candidate: object) -> str | None:
    """The name under which `stop_function` marked this object, if it did."""
    name = getattr(candidate, _MARK, None)
    return name if isinstance(name, str) else None


def label_of(function: object) -> str:
    """What errors call a function."""
    return getattr(function, "__name__", type(function).__name__)


def json_name(function: object, name: str | None = None) -> str:
    """The name that stands for a function in a rule's JSON form."""
    if name := name or marked_name(function):
        return name
    raise RequestError(
        f"the function {label_of(function)} has no JSON form, because code is never sent; "
        "mark it with @stop_function and load it with `stopwhen serve --functions`"
    )


def load_functions(source: str | os.PathLike[str]) -> Functions:
    """Import a Python file or a module, and return its `@stop_function`s by name.

    This runs the module's code, so `source` must come from the operator and never from a request.
    """
    source = os.fspath(source)
    try:
        is_file = source.endswith(".py") or Path(source).is_file()
        # A script's neighbours can be imported, but a console command's working folder cannot.
        folder = str(Path(source).resolve().parent if is_file else Path.cwd())
        if folder not in sys.path:
            sys.path.append(folder)
        module = _import_file(Path(source)) if is_file else importlib.import_module(source)
    except Exception as error:
        raise StopwhenError(
            f"could not load stop functions from {source}: {type(error).__name__}: {error}"
        ) from error
    functions = {name: value for value in vars(module).values() if (name := marked_name(value))}
    if not functions:
        raise StopwhenError(f"{source} has no stop functions; mark each with @stop_function")
    return functions


def _import_file(path: Path) -> ModuleType:
    # The prefix keeps a file called json.py from taking the place of the real module.
    spec = importlib.util.spec_from_file_location(f"stopwhen_functions_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ImportError("the file's name must end in .py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
