"""Keeps help() readable: written out, NumPy's ArrayLike alone is hundreds of characters."""

import inspect
from collections.abc import Iterable


def hide_annotations(public: Iterable[object]) -> None:
    """Gives functions and methods a signature of names and defaults. Their type hints stay."""
    for item in public:
        for member in vars(item).values() if isinstance(item, type) else [item]:
            function = getattr(member, "__func__", member)
            if inspect.isfunction(function) and function.__annotations__:
                parameters = inspect.signature(function).parameters.values()
                bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
                function.__signature__ = bare  # type: ignore[attr-defined]
