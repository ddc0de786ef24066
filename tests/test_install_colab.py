"""Every lesson, through its real set-up cell, in an environment like Colab's, on the oldest torch.

The environment is .ci/colab.yml, with an empty `google.colab`. Colab's page, with its widgets and links, is
not covered.
"""

import os
import shutil
from dataclasses import dataclass

import nbformat
import pytest
from compare_outputs import faults
from environments import (
    OLDEST_TORCH,
    conda_environment,
    git_url,
    one_lesson_for_each_need,
    run,
    run_lesson,
    versions,
)

from gradviz.course.lab.gradviz_stills import WIDGET_VIEW
from tools import ROOT, colab, lessons
from tools.stamp import stamp

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class LocalRepository(lessons.Repository):
    pip_url: str = ""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colab")
    python = conda_environment(
        folder / "image", shutil.copyfile(ROOT / ".ci/colab.yml", folder / "colab.yml")
    )
    installed = versions(python)
    assert not {"gradviz-course", "pygraphviz", "torchviz", "lightning"} & set(installed)
    assert (installed["transformers"], installed["peft"]) == ("5.15.0", "0.20.0")
    assert installed["torch"].startswith(f"{OLDEST_TORCH}."), "no other test runs the lessons on that"
    yield python, installed
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return LocalRepository("owner/repo", pip_url=git_url(tmp_path_factory.mktemp("git") / "repo"))


@pytest.fixture
def run_on_colab(image, tmp_path):
    """Each test gets a new runtime: a layer over the image, which takes whatever pip installs."""
    base, before = image
    runtime = tmp_path / "runtime"
    run(base, "-m", "venv", "--system-site-packages", "--without-pip", runtime)
    # Colab's kernel has imported google.colab before the first cell runs.
    marker = next(runtime.glob("lib/*/site-packages")) / "google" / "colab"
    marker.mkdir(parents=True)
    (marker / "__init__.py").touch()
    python = runtime / "bin" / "python"
    path = os.pathsep.join([str(python.parent), str(base.parent), os.defpath])

    def run_all(notebook):
        run_lesson(notebook, python, "--IPKernelApp.exec_lines=__import__('google.colab')", PATH=path)
        shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
        assert not any("text/html" in data for data in shown if WIDGET_VIEW in data)
        after = versions(python)
        for name in ("torch", "ipython", "ipykernel", "ipywidgets"):
            assert after[name] == before[name]
        return set(after) - set(before)

    yield run_all
    shutil.rmtree(runtime)


@pytest.mark.parametrize("stored", one_lesson_for_each_need(), ids=lambda lesson: lesson.name)
def test_a_lesson_sets_up_from_a_git_url(stored, repository, run_on_colab):
    """As far as its first picture. From there on it is the same as the self-contained copy."""
    lesson = lessons.read(stored.path)
    stamp(lesson, repository)
    cells = lesson.notebook.cells
    drawn = (index for index, cell in enumerate(cells) if "image/svg+xml" in str(cell.get("outputs")))
    del cells[next(drawn, len(cells)) + 1 :]
    assert "gradviz-course" in run_on_colab(lesson.notebook)
    assert faults(stored.notebook, lesson.notebook) == []


@pytest.mark.parametrize("path", lessons.paths(), ids=lambda path: path.stem)
def test_self_contained_lesson_runs(path, run_on_colab, tmp_path):
    [upload] = colab.build(tmp_path / "out", [lessons.read(path)])
    notebook = nbformat.read(upload, as_version=4)
    assert not {"gradviz-course", "pygraphviz"} & run_on_colab(notebook)
    found = faults(lessons.read(path).notebook, notebook)
    assert not found, "\n".join(found)


def test_a_failed_set_up_says_why(make_lesson, run_on_colab, tmp_path):
    lesson = lessons.read(make_lesson("01-tiny"))
    stamp(lesson, LocalRepository("owner/repo", pip_url=f"git+{(tmp_path / 'gone').as_uri()}"))
    with pytest.raises(AssertionError, match=r"(?s)Could not install git\+file:.*gone.*pip said:\n.*git"):
        run_on_colab(lesson.notebook)
