"""Puts our code around a library's function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

Around = Callable[..., Any]  # of the library's own function, and then the arguments


def around(owner: Any, name: str) -> Callable[[Around], None]:
    """A decorator. It does nothing if this release of the library has no such function."""

    def install(ours: Around) -> None:
        if not hasattr(owner, name):
            return
        is_of_class = isinstance(inspect.getattr_static(owner, name), classmethod)
        plain = getattr(owner, name).__func__ if is_of_class else getattr(owner, name)

        @functools.wraps(plain)
        def wrapped(*args: Any, **keywords: Any) -> Any:
            return ours(plain, *args, **keywords)

        setattr(owner, name, classmethod(wrapped) if is_of_class else wrapped)

    return install
