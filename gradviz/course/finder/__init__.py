"""The box that leads from a pasted error, or a symptom, to its passage. Lesson 00 and the site share it.

It runs in the browser: meaning.js reads a sentence, find.js chooses entries and box.js shows them.

A sentence is read as a set of ideas, so "weights not updating" also fits "params stay the same".
One of an entry's `typed` examples fits a sentence that has all its ideas; the longest example wins.
Of several entries with one message, the one whose `clues` are in the traceback comes first.

The keys of vocabulary.json:

ideas       each idea's words and phrases. Endings and slips of one letter need no entry
negated     what an idea becomes after "not": a loss that does not FALL is FLAT
filler      words that carry no idea
not_taught  topics that the box says the course does not teach, each with examples
"""

import html
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from gradviz.passages import CATALOGUE, Entry

from ..output import show

_MATCHED_FIELDS = ("message", "symptom", "when", "wordings", "typed", "clues", "with_clue")

# The script enables the box. Without data-lm-suppress-shortcuts, JupyterLab takes keys as its own shortcuts.
BOX = """\
<label>Paste your error or its whole traceback, or say what goes wrong
<textarea rows="4" disabled spellcheck="false" autocapitalize="off" autocorrect="off"
  data-lm-suppress-shortcuts="true"
  placeholder="RuntimeError: element 0 of tensors does not require grad and does not have a grad_fn"
></textarea>
</label>
<p class="verdict" role="status">The box is not running here. Use the list of messages below.</p>
<div class="matches"></div>"""

# The cards are in the output from the start, since JupyterLab resolves a link only as it renders the output.
_START_IN_NOTEBOOK = """
for (const root of [document.currentScript?.parentElement, ...document.querySelectorAll(".gradviz-finder")]) {
  if (!root?.querySelector("textarea:disabled")) continue;
  serveBox(root, [...root.querySelector(".cards").children], find);
}"""


def find_error() -> None:
    """Show the box in a notebook."""
    entries = [entry for entry in CATALOGUE if entry.cause]
    can_link = "google.colab" not in sys.modules  # There, a notebook has no neighbours.
    cards = "".join(
        card(entry, entry.lesson, entry.passage.address if can_link else None) for entry in entries
    )
    page = (
        f'<div class="gradviz-finder"><style>{_read("notebook.css")}</style>{BOX}'
        f'<div class="cards" hidden style="display:none">{cards}</div>'
        f"<script>{script(entries, _START_IN_NOTEBOOK)}</script></div>"
    )
    show(
        {"text/html": page, "text/plain": "Run this cell in a notebook to get a box to paste your error in."}
    )


def script(entries: Sequence[Entry], start: str) -> str:
    """The finder's JavaScript. `start` puts it on a page, and may use `find` and what box.js defines."""
    fields = [{name: getattr(entry, name) for name in _MATCHED_FIELDS} for entry in entries]
    data = json.dumps(fields).replace("<", r"\u003c")  # so that no text can end the <script>
    find = f"const find = finderOf({data}, {_read('vocabulary.json')});"
    return "\n".join(["(() => {", *map(_read, ("meaning.js", "find.js", "box.js")), find, start, "})();\n"])


def card(entry: Entry, lesson: str, address: str | None) -> str:
    """An entry as HTML: its message, its usual cause, what to do, and where it is taught."""
    when = f' <span class="when">({_text(entry.when)})</span>' if entry.when else ""
    advice = {"Confirm it": entry.confirm, "Fix": entry.fix, "Avoid": entry.band_aid}
    rows = "".join(f"<dt>{label}</dt><dd>{_text(text)}</dd>" for label, text in advice.items() if text)
    where = _text(f"Lesson {lesson} › {entry.heading}")
    link = f'<a href="{html.escape(address)}">{where}</a>' if address else f"<b>{where}</b>"
    kind = "message symptom" if entry.symptom else "message"
    return (
        f'<article class="card"><p class="{kind}">{_text(entry.message)}{when}</p>'
        f"<dl><dt>Usual cause</dt><dd>{_text(entry.cause)}</dd></dl>"
        f"<details><summary>What to do</summary><dl>{rows}</dl></details>{link}</article>"
    )


def _text(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")
