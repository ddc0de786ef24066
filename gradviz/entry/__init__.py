"""The ways in: `draw`, the `with` block (run.py), `%load_ext` (ipython.py) and the command line (job.py).

The last three each drive a `Tracing`. Start at tracing.py, which joins the other packages.
"""

# Whichever way in is taken, load the public names now: a program may first use one during a recorded step.
from . import public  # noqa: F401
