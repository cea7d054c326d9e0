"""Describes the public API, a line for each promise.

After adding to the API, `python tests/support/api_surface.py` adds the new lines to the snapshots.
"""

import ast
import importlib
import inspect
import re
from pathlib import Path

import tensorkit as tk

SNAPSHOTS = Path(__file__).parents[1] / "data" / "api"
PUBLIC_SPECIAL_METHODS = ("__eq__", "__hash__", "__iter__", "__len__")


def _signature(name, function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return name + str(inspect.Signature(parameters))


def _class_lines(name, cls):
    if issubclass(cls, Exception):
        return [f"{name} is a {base.__name__}" for base in cls.__mro__[1:-2]]
    lines = [_signature(name, cls)]
    for member, value in vars(cls).items():
        if not member.startswith("_") or member in PUBLIC_SPECIAL_METHODS:
            is_method = inspect.isfunction(value) or isinstance(value, classmethod)
            path = f"{name}.{member}"
            lines.append(_signature(path, getattr(cls, member)) if is_method else path)
    return lines


def python_lines(module_name):
    module, lines = importlib.import_module(module_name), []
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value):
            lines += _class_lines(name, value)
        else:
            lines.append(_signature(name, value) if callable(value) else name)
    return lines


def c_lines():
    text = Path(tk.get_include(), "tensorkit.h").read_text(encoding="utf-8")
    macros = re.findall(r"^#define TK_MAX_\w+ \w+", text, re.MULTILINE)
    text = " ".join(re.sub(r"/\*.*?\*/|^#[^\n]*", "", text, flags=re.DOTALL | re.MULTILINE).split())
    values = [
        f"enum {name}: {value.strip()}"
        for body, name in re.findall(r"typedef enum \{(.*?)\} (\w+);", text)
        for value in body.split(",")
    ]
    structs = re.findall(r"typedef struct (?:\{.*?\}|\w+) tk_\w+;", text)
    functions = re.findall(r"(?:TK_API|static inline) [\w *]+?\btk_\w+\(.*?\)", text)
    return macros + values + structs + functions


def _parameters(line):
    """Those that may come by position, in order, and those that come only by name."""
    arguments = ast.parse(f"def f{line[line.index('(') :]}: pass").body[0].args
    positional = [argument.arg for argument in arguments.posonlyargs + arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults

    def paired(names, values):
        return [(n, v and ast.unparse(v)) for n, v in zip(names, values, strict=True)]

    named = paired([argument.arg for argument in arguments.kwonlyargs], arguments.kw_defaults)
    rest = [("*", "()")] if arguments.vararg else []
    return paired(positional, defaults) + rest, named


def _extends(new, old):
    """Whether a Python signature only has more defaults, and more parameters with defaults."""
    name = old.partition("(")[0]
    if " " in name or "(" not in old or not new.startswith(name + "("):
        return False
    (positional, named), (old_positional, old_named) = _parameters(new), _parameters(old)
    required = {name for name, default in old_positional + old_named if default is None}
    positional, named = (
        [(name, None if name in required else default) for name, default in parameters]
        for parameters in (positional, named)
    )
    everything, before = set(positional + named), set(old_positional + old_named)
    return (
        positional[: len(old_positional)] == old_positional
        and before <= everything
        and all(default for _, default in everything - before)
    )


def broken_promises(promised, current):
    return [old for old in promised if not any(new == old or _extends(new, old) for new in current)]


def snapshot(name):
    return (SNAPSHOTS / f"{name}.txt").read_text(encoding="utf-8").splitlines()


def surface(name):
    return c_lines() if name == "tensorkit.h" else python_lines(name)


if __name__ == "__main__":
    for path in SNAPSHOTS.glob("*.txt"):
        lines = dict.fromkeys(snapshot(path.stem) + surface(path.stem))
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
