"""Reads the plans and the blocks of docs/instructors.md."""

import re
from dataclasses import dataclass, replace

from tools import ROOT, lessons

GUIDE = (ROOT / "docs/instructors.md").read_text(encoding="utf-8")
COURSE = {lesson.number: lesson for lesson in lessons.load()}
LINK = re.compile(r"\[([^]]+)\]\(#")


@dataclass(frozen=True)
class Block:
    name: str
    number: str  # of its lesson
    sections: tuple[str, ...]  # their headings
    ask: str
    answer: str
    learners: str

    @property
    def lesson(self):
        return COURSE[self.number]

    @property
    def exercises(self):
        return re.findall(r"`(\d\d-[\w-]+)`", self.learners)

    @property
    def widgets(self):
        return re.findall(r"widget `([\w-]+)`", self.learners)

    @property
    def minutes(self):
        """Counted at the rates that the guide gives."""
        cells = [cell for heading in self.sections for cell in self.cells(heading)]
        prose = [cell for cell in cells if cell.cell_type == "markdown"]
        words = sum(len(cell.source.split()) for cell in prose)
        predicts = sum("predict" in cell.metadata.get("tags", ()) for cell in prose)
        for_everyone = replace(self, learners=self.learners.partition("fast pairs")[0])
        tasks = len(for_everyone.exercises) + ("a script of their own" in self.learners)
        talking = 1 + predicts + bool(self.ask)
        return words / 150 + 0.5 * (len(cells) - len(prose)) + talking + 3 * len(self.widgets) + 8 * tasks

    def cells(self, heading):
        anchor = lessons.anchor(heading)
        assert anchor in self.lesson.headings, f"lesson {self.number} has no section {heading!r}"
        return [self.lesson.notebook.cells[index] for index in self.lesson.section(anchor)]

    @property
    def text(self):
        """All that its sections put on the projector, before they are run."""
        return "\n".join(cell.source for heading in self.sections for cell in self.cells(heading))


def parts(heading):
    section = GUIDE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return dict(part.split("\n", 1) for part in section.split("\n### ")[1:])


def tables(text):
    """Each as rows of cells, with its head first."""
    return [
        [[cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines() if "---" not in row]
        for table in re.findall(r"(?:^\|.*\n)+", text, re.M)
    ]


def read_block(name, text):
    items = dict(re.findall(r"^- \*\*(\w+):?\*\* (.*(?:\n  .*)*)", text, re.M))
    lesson, _, headings = " ".join(items["Run"].split()).partition(": ")
    number, sections = lesson.removeprefix("in lesson "), re.findall(r"\*([^*]+)\*", headings)
    ask, answer = items.get("Ask", ""), items.get("Answer", "")
    return Block(name, number, tuple(sections), ask, answer, items["Learners"])


def block_in(row):
    """The block that a row of a timetable links, less the widget or exercise that the row leaves out."""
    block, left_out = BLOCKS[LINK.search(row)[1]], row.partition(", without ")[2]
    assert left_out in block.learners
    return replace(block, learners=block.learners.replace(left_out, ""))


def read_plans():
    """Each plan's blocks in order, and the same again with each swap that it offers."""
    for name, text in parts("The plans").items():
        timetable, *swaps = tables(text)
        plan = [block_in(row[2]) for row in timetable if LINK.search(row[2])]
        yield name, plan
        for _, block, program in swaps[0][1:] if swaps else ():
            out, dropped = re.search(r"place of \[([^]]+)\].*?(`10-[\w-]+`)", text, re.S).groups()
            new = BLOCKS[LINK.search(block)[1]]
            swapped = [new if old.name == out else old for old in plan]
            yield (
                f"{name}, with {new.name}",
                [replace(old, learners=old.learners.replace(dropped, program)) for old in swapped],
            )


BLOCKS = {name: read_block(name, text) for name, text in parts("The blocks").items()}
PLANS = dict(read_plans())
