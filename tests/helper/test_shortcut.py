"""The recorder's short way gives the same record as its long way."""

import dataclasses

import pytest
from programs import execute
from test_index import EXAMPLES, version

from gradviz.record import Stack, Value
from gradviz.recording import shortcut

MIXED = """
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    total = 0
    for step in range(4):
        h = layer(torch.ones(2, 3, 4)).relu()
        size = h.abs().max().item()
        h = torch.add(h * size, other=h.detach(), alpha=0.5).sum(dim=0, keepdim=True)
        total = total + torch.clamp(h, max=size).mean()
    total.backward()
"""


def comparable(thing):
    """Two runs share no objects, so a value stands for its place in the order, and a stack for its line."""
    if isinstance(thing, Value):
        return thing.serial
    if isinstance(thing, Stack):
        return thing.line and thing.line.span, thing.is_direct
    if isinstance(thing, range):
        return len(thing)
    if isinstance(thing, tuple):
        return [comparable(part) for part in thing]
    return type(thing) if dataclasses.is_dataclass(thing) else thing


def record_of(source):
    values = execute(source).run._tracing.record.recent()
    return [{f.name: comparable(getattr(v, f.name)) for f in dataclasses.fields(v)} for v in values]


@pytest.mark.parametrize(
    "source", [MIXED, *(version(code, "-") for code in EXAMPLES)], ids=["mixed", *EXAMPLES]
)
def test_both_ways_give_the_same_values(source, monkeypatch):
    taken = []

    def counted(*args):
        taken.append(shortcut.record_simply(*args))
        return taken[-1]

    monkeypatch.setattr("gradviz.recording.recorder.record_simply", lambda *_: None)
    the_long_way = record_of(source)
    monkeypatch.setattr("gradviz.recording.recorder.record_simply", counted)
    assert record_of(source) == the_long_way
    assert source is not MIXED or sum(map(bool, taken)) > 30
