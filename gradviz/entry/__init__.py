"""The ways in: `draw`, the `with` block (run.py), `%load_ext` (ipython.py) and the command line (job.py).

The last three each drive a `Tracing`. Start at tracing.py, which joins the other packages.
"""
