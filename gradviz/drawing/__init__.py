"""Makes a picture from the record and the findings. It shows what they say, and diagnoses nothing.

The steps, in order:

material.py    what a picture is made from
selection.py   which tensors get a box
boxes.py       a box for each, and the arrows (with leaves.py, captions.py, lines.py and scopes.py)
chains.py      trivial operations join the line that made them
fold.py        which boxes to fold together (with groups.py, foldable.py, summary.py and titles.py)
drawn.py       runs the steps above, for both the still picture and the explorer
dot.py         the still picture, laid out by layout.py; text.py says the same in words
scene.py       the whole graph as data for the explorer (with scene_*.py, tree.py and steps.py)
picture.py     the object that users hold
"""
