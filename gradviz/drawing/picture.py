"""The picture that users hold."""

from __future__ import annotations

import gc
import html
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from ..explorer import delivery
from ..files import write_whole
from .dot import hover_lines, to_dot
from .drawn import Drawn
from .fold import Folding
from .layout import LayoutError, render
from .material import Material
from .scene import Surroundings, scene_of
from .text import for_console, printable, to_text

FORMATS = (".svg", ".png", ".pdf", ".dot", ".html")


@contextmanager
def gc_paused() -> Iterator[None]:
    """Drawing a large graph sets off full garbage collections, each of which scans all of torch's objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Picture:
    """A drawn graph. It shows itself in a notebook, prints as text, and holds no tensor."""

    def __init__(
        self, material: Material, folding: Folding, surroundings: Callable[[], Surroundings] = Surroundings
    ) -> None:
        """`surroundings` is called only if the explorer is wanted, so a still picture does not pay for it."""
        self._drawn = Drawn(material, folding)
        self._fit = folding.is_automatic
        self._surroundings = surroundings

    def __getstate__(self) -> dict[str, Any]:
        """A picture can go to another process. The record cannot, so all that needs it is made first."""
        return {name: getattr(self, name) for name in ("dot", "_text", "_hovers", "_scene_data")}

    @cached_property
    def _text(self) -> str:
        return to_text(self._drawn.still)

    @cached_property
    def _hovers(self) -> dict[str, str]:
        return {
            title: "\nto ".join(dict.fromkeys(map(self._drawn.lines.hover, lines)))
            for title, lines in hover_lines(self._drawn.still).items()
        }

    @cached_property
    def _scene_data(self) -> dict[str, Any]:
        with gc_paused():
            return scene_of(self._drawn, self._surroundings())

    @cached_property
    def dot(self) -> str:
        return to_dot(self._drawn.still, fit=self._fit)

    @cached_property
    def svg(self) -> str:
        svg = render(self.dot, "svg").decode()
        svg = svg[svg.index("<svg") :]

        def retitled(match: re.Match[str]) -> str:
            hover = self._hovers.get(html.unescape(match[1] or ""), "")
            text = "\n".join(html.escape(printable(line)) for line in hover.split("\n"))
            return f"<title>{text}</title>\n" if text else ""

        # Comments name the Graphviz version, and its own titles would pop up as "n3".
        svg = re.sub(r"<!--.*?-->\n?|<title>(.*?)</title>\n?", retitled, svg, flags=re.DOTALL)
        opening, _, rest = svg.partition(">")
        return f'{opening} role="img"><desc>{html.escape(self._text)}</desc>{rest}'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .svg, .png, .pdf or .dot file, or the explorer as one .html page."""
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix not in FORMATS:
            endings = ", ".join(FORMATS)
            raise ValueError(f"Cannot tell a format from {path.name!r}. End the name in {endings}.")
        if suffix == ".html":
            write_whole(path, delivery.page(printable(path.stem), self._opened_html()).encode())
        elif suffix in (".svg", ".dot"):
            write_whole(path, (self.svg if suffix == ".svg" else self.dot).encode())
        else:
            write_whole(path, render(self.dot, suffix[1:]))

    def __repr__(self) -> str:
        return for_console(self._text)

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        return self._with_explorer(self._still_bundle(), may_open=True)

    def _with_explorer(self, bundle: dict[str, str], *, may_open: bool) -> dict[str, str]:
        """A fault of ours in the scene must not cost the user the still picture or the report."""
        try:
            return delivery.with_scene(bundle, self._scene(may_open=may_open))
        except Exception as fault:
            warnings.warn(f"gradviz could not make this picture one that opens: {fault!r}", stacklevel=2)
            return bundle

    def _still_bundle(self) -> dict[str, str]:
        """A notebook's output with the image and the text, and without the explorer."""
        try:
            return {"image/svg+xml": self.svg, "text/plain": str(self)}
        except LayoutError as error:
            return {"text/plain": f"{self}\n{error}"}

    def _scene(self, *, may_open: bool) -> str:
        """`may_open` lets a large or measured graph show as the explorer before anyone has clicked on it."""
        closed = {} if may_open else {"opens": False, "stepping": False}
        return delivery.to_json(self._scene_data | closed)

    def _opened_html(self) -> str:
        """For a page that has the explorer's script. Without scripts, and in print, it is the SVG."""
        try:
            still = self.svg
        except LayoutError:
            still = f"<pre>{html.escape(str(self))}</pre>"
        return delivery.embedded(still, self._scene(may_open=False), opened=True)
