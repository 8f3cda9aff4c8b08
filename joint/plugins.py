"""Import of the modules that `--plugin` names."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from joint.errors import JointError


def import_plugins(plugins: Iterable[str]) -> None:
    """Import each of `plugins`: a module on `sys.path` or in the working directory, or a `.py` file."""
    for plugin in plugins:
        path = Path(plugin).absolute()
        name, directory = (path.stem, str(path.parent)) if path.suffix == ".py" else (plugin, os.getcwd())
        if directory not in sys.path:
            sys.path.append(directory)  # last, so that a user's files cannot shadow a dependency
        try:
            module = import_module(name)
        except (ImportError, SyntaxError, TypeError, ValueError) as error:
            raise JointError(f"--plugin {plugin}: {error}") from error
        if path.suffix == ".py" and Path(module.__file__ or "").resolve() != path.resolve():
            raise JointError(f"--plugin {plugin}: the module name {name!r} is taken: rename the file")
