"""Shows values, tables and figures. Exports carry this module, so as to show the same."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .tables import Tables

_PYPLOT = "matplotlib.pyplot"


class Display:
    """It is also a finder, which adapts pyplot and pandas as soon as they are imported."""

    def __init__(self, send: Callable[[bytes], object]) -> None:
        """`send` is given each image."""
        self.tables = Tables()
        self._send = send
        self._shown: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._adapters = {_PYPLOT: self._adapt_pyplot, "pandas": self.tables.adapt}
        sys.meta_path.insert(0, self)

    def display(self, *values: Any) -> None:
        """Show each value as a notebook would: an image as an image, and all else as text."""
        for value in values:
            if hasattr(type(value), "savefig") or type(value).__module__.startswith("PIL."):
                self.show(value)
            else:
                print(_as_text(value))

    def echo(self, value: Any) -> None:
        """Show the value with which an action ends."""
        if value is not None:
            print(repr(value))

    def show(self, image: Any) -> None:
        """Show a matplotlib figure, a PIL image, an array of pixels, or a file or its bytes."""
        if getattr(image, "__name__", "") == _PYPLOT:
            image = image.gcf()
        image = getattr(image, "figure", image)
        data = _encode(image)
        if hasattr(image, "savefig"):
            self._shown[image], image.stale = hash(data), False
        self._send(data)

    def show_changed(self) -> None:
        """Figures stay open, so that a later action can add to one or save it."""
        helpers = sys.modules.get("matplotlib._pylab_helpers")
        if not helpers:
            return
        for manager in helpers.Gcf.get_all_fig_managers():
            figure = manager.canvas.figure
            if figure.axes and (figure.stale or figure not in self._shown):
                data, figure.stale = _encode(figure), False
                if self._shown.get(figure) != hash(data):
                    self._shown[figure] = hash(data)
                    self._send(data)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in self._adapters:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path) for finder in later)), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_adapt(module: ModuleType) -> None:
                load(module)
                with contextlib.suppress(AttributeError):  # another module of that name
                    self._adapters[name](module)

            spec.loader.exec_module = load_and_adapt  # type: ignore[method-assign]
        return spec

    def _adapt_pyplot(self, pyplot: Any) -> None:
        def show(*_: object, **__: object) -> None:
            self.show_changed()
            pyplot.close("all")  # as closing their windows would

        pyplot.show = show


def _as_text(value: Any) -> str:
    if type(value).__name__ == "Styler":  # only a browser can draw its styles
        value = value.data
    return value if isinstance(value, str) else repr(value)


def _encode(image: Any) -> bytes:
    if isinstance(image, (bytes, bytearray)):
        return bytes(image)
    if isinstance(image, (str, os.PathLike)):
        with open(image, "rb") as file:
            return file.read()
    buffer = io.BytesIO()
    if hasattr(image, "savefig"):
        image.savefig(buffer, format="png", bbox_inches="tight")
    elif hasattr(image, "save"):
        image.save(buffer, format="png")
    elif type(image).__name__ == "ndarray":
        __import__("matplotlib.image").image.imsave(buffer, image, format="png")
    else:
        raise TypeError(f"show() takes an image, not a {type(image).__name__}. Use print().")
    return buffer.getvalue()
