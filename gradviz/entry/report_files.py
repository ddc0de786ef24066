"""The files of `--json`, `--html` and `--picture`. They are checked before the job starts."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..drawing.layout import LayoutError
from ..drawing.picture import FORMATS
from ..files import is_stream, write_whole
from ..report.json_report import as_json
from ..signals import is_from_signal_handler
from .page import page
from .run_pictures import RunPictures
from .tracing import Tracing

_RANKS = {  # a launcher's variables for the number of processes, and for this one's: torchrun, MPI, srun
    "WORLD_SIZE": "RANK",
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "PMI_SIZE": "PMI_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}


class Refusal(Exception):
    """Something that must be put right before the script may run."""


class Problem(NamedTuple):
    """Why a file was not written."""

    words: str
    is_failure: bool  # the command must not exit with 0


_NO_PICTURE = Problem("no backward pass ran, so there is no picture.", is_failure=False)


class ReportFiles:
    def __init__(self, names: Mapping[str, str | None], script: str, rank: int | None) -> None:
        if (name := names["picture"]) and Path(name).suffix.lower() not in FORMATS:
            raise Refusal(f"the name {name!r} must end in one of {', '.join(FORMATS)}")
        self.script = script
        self.paths = {kind: _writable(name, script, rank) for kind, name in names.items() if name}
        if len(set(self.paths.values())) < len(self.paths):
            raise Refusal("the reports need a file each")

    def write(self, tracing: Tracing, variables: dict[str, Any]) -> list[Problem]:
        """Nothing is raised, since under `--steps` this runs in the middle of the job."""
        problems = []
        for kind, path in self.paths.items():
            try:
                if kind == "json":
                    write_whole(path, (json.dumps(as_json(tracing.report()), indent=2) + "\n").encode())
                elif kind == "html":
                    write_whole(path, page(tracing, self.script, variables).encode())
                elif picture := RunPictures(tracing).for_file(variables):
                    picture.save(path)
                else:
                    problems.append(_NO_PICTURE)
            except Exception as error:
                if is_from_signal_handler(error):
                    raise
                names_its_cause = isinstance(error, OSError | LayoutError)
                words = str(error) if names_its_cause else f"cannot make {path}: {error!r}"
                problems.append(Problem(words, is_failure=True))
        return problems


def rank_of_this_process() -> int | None:
    """None unless a launcher has started several."""
    for size, rank in _RANKS.items():
        with suppress(KeyError, ValueError):
            return int(os.environ[rank]) if int(os.environ[size]) > 1 else None
    return None


def _writable(name: str, script: str, rank: int | None) -> Path:
    """This process's path for the file `name`. It is tried, and left as it was."""
    path = Path(name).absolute()  # the script may change directory
    if is_stream(path) and not path.is_dir() and os.access(path, os.W_OK):
        return path  # to open a pipe and close it would end its reader's input
    if rank and not path.is_dir():
        path = path.with_name(f"{path.stem}.rank{rank}{path.suffix}")
    existed = path.exists()
    if existed and os.path.exists(script) and path.samefile(script):
        raise Refusal(f"writing to {name!r} would overwrite the script")
    try:
        path.open("ab").close()
    except OSError as error:
        raise Refusal(f"cannot write to {name!r}: {error.strerror}") from None
    if not existed:
        path.resolve().unlink()
    return path
