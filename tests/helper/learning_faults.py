"""Small programs that do not learn, each made by one edit to a program that does.

In the faulty program, the line that gradviz should name ends in `# cause`.
"""

from typing import NamedTuple

START = """\
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
"""

CLASSIFIER = """\
labels = torch.randint(5, (320,))
data = torch.randn(5, 12)[labels] + 0.7 * torch.randn(320, 12)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.two, self.out = nn.Linear(12, 24), nn.Linear(24, 24), nn.Linear(24, 5)
    def forward(self, x):
        x = F.relu(self.one(x))
        x = F.relu(self.two(x))
        return self.out(x)
model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
for epoch in range(6):
    for rows in torch.randperm(320).split(32):
        optimizer.zero_grad()
        scores = model(data[rows])
        loss = F.cross_entropy(scores, labels[rows])
        loss.backward()
        optimizer.step()
"""

BINARY = """\
x = torch.randn(200, 2)
y = (x[:, :1] * x[:, 1:] > 0).float()
model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
for step in range(60):
    optimizer.zero_grad()
    scores = model(x)
    loss = F.binary_cross_entropy_with_logits(scores, y)
    loss.backward()
    optimizer.step()
"""

REGRESSION = """\
x = torch.rand(256, 4)
y = 8 * x[:, :1] - 6 * x[:, 1:2] * x[:, 2:3]
model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for epoch in range(8):
    for rows in torch.randperm(256).split(32):
        predicted = model(x[rows])
        loss = F.mse_loss(predicted, y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""

SEQUENCES = """\
clips = torch.randn(192, 6, 3)
labels = (clips[:, 1:5, 0].sum(1) > 0).long()
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 16)
        self.out = nn.Linear(16, 2)
    def forward(self, x):
        x = x.transpose(0, 1)
        states, _ = self.lstm(x)
        last = states[-1]
        return self.out(last)
model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for epoch in range(5):
    for x, y in DataLoader(TensorDataset(clips, labels), batch_size=16, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
"""

ATTENTION = """\
words = torch.randint(8, (256, 5))
tags = words[:, :1].expand(-1, 5)
embed, position, out = nn.Embedding(8, 16), nn.Parameter(torch.randn(5, 16)), nn.Linear(16, 8)
block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)
optimizer = torch.optim.AdamW([*embed.parameters(), position, *block.parameters(), *out.parameters()], lr=0.01)
for step in range(60):
    rows = torch.randint(256, (16,))
    hidden = block(embed(words[rows]) + position)
    loss = F.cross_entropy(out(hidden).flatten(0, 1), tags[rows].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""

IMAGES = """\
labels = torch.randint(4, (128,))
images = (torch.randn(4, 1, 6, 6)[labels] + torch.randn(128, 1, 6, 6)).sigmoid()
layers = [nn.Sequential(nn.Conv2d(c, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(True)) for c in (1, 6, 6, 6)]
model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(216, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.03)
model.train()
for step in range(40):
    rows = torch.randint(128, (16,))
    loss = F.cross_entropy(model(images[rows]), labels[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""

BY_HAND = """\
x = torch.randn(64, 3)
y = x @ torch.tensor([1.0, -2.0, 3.0])
w = torch.zeros(3, requires_grad=True)
for step in range(30):
    loss = (x @ w - y).square().mean()
    loss.backward()
    with torch.no_grad():
        w -= 0.05 * w.grad
    w.grad = None
"""

HEALTHY = {
    "classifier": CLASSIFIER,
    "binary": BINARY,
    "regression": REGRESSION,
    "sequences": SEQUENCES,
    "attention": ATTENTION,
    "images": IMAGES,
    "by hand": BY_HAND,
}


class Fault(NamedTuple):
    code: str
    source: str


def edited(source, *edits):
    """`edits` are old text and new text, by turns."""
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def fault(code, source, *edits, cause=None):
    """The cause is the line with the first edit, or else the one that has the text `cause`."""
    lines = edited(source, *edits).splitlines()
    text = cause or edits[1].splitlines()[-1]
    (number,) = (index for index, line in enumerate(lines) if text in line)
    lines[number] += "  # cause"
    return Fault(code, "\n".join(lines) + "\n")


OUT, SGD = "return self.out(x)", "lr=0.1, momentum=0.5"
INIT = "model = Net()\nfor weight in model.parameters():\n    "
FAULTS = {
    "softmax before cross entropy": fault("loss-has-floor", CLASSIFIER, OUT, "return self.out(x).softmax(1)"),
    "sigmoid before cross entropy": fault("loss-has-floor", CLASSIFIER, OUT, "return self.out(x).sigmoid()"),
    "sigmoid twice": fault("loss-has-floor", BINARY, "= model(x)", "= torch.sigmoid(model(x))"),
    "relu before a binary loss": fault("loss-has-floor", BINARY, "= model(x)", "= model(x).relu_()"),
    "tanh on a regression": fault("loss-has-floor", REGRESSION, "model(x[rows])", "model(x[rows]).tanh()"),
    "half of the outputs dead": fault(
        "loss-has-floor", CLASSIFIER, OUT, "return F.relu(self.out(x) - torch.tensor([0, 0, 3.0, 3, 3]))"
    ),
    "dead output": fault(
        "input-ignored",
        REGRESSION,
        "y = 8",
        "y = 7 + 8",
        "model(x[rows])",
        "F.relu(model(x[rows]) - 3)",
        cause="relu",
    ),
    "column against vector": fault("loss-broadcasts", REGRESSION, "y[rows]", "y[rows, 0]"),
    "broadcast by hand": fault(
        "loss-broadcasts",
        REGRESSION,
        "F.mse_loss(predicted, y[rows])",
        "(predicted[:, 0] - y[rows]).abs().mean()",
    ),
    "scores for log probabilities": fault(
        "loss-unbounded", CLASSIFIER, "F.cross_entropy", "F.nll_loss", "lr=0.1", "lr=0.02"
    ),
    "targets of -1 and 1": fault("loss-unbounded", BINARY, "(scores, y)", "(scores, 2 * y - 1)"),
    "sign of the loss": fault("loss-unbounded", BINARY, "loss = F", "loss = -F"),
    "softmax over the batch": fault(
        "samples-mix", CLASSIFIER, OUT, "return self.out(x).log_softmax(0)", "F.cross_entropy", "F.nll_loss"
    ),
    "view for transpose": fault("samples-mix", SEQUENCES, "x.transpose(0, 1)", "x.view(6, -1, 3)"),
    "lstm along the batch": fault(
        "samples-mix",
        SEQUENCES,
        "x.transpose(0, 1)",
        "x",
        "states[-1]",
        "states[:, -1]",
        cause="self.lstm(x)",
    ),
    "attention along the batch": fault(
        "samples-mix", ATTENTION, ", batch_first=True", "", cause="block(embed"
    ),
    "first time step": fault("input-ignored", SEQUENCES, "states[-1]", "states[0]"),
    "softmax of one output": fault(
        "input-ignored", REGRESSION, "model(x[rows])", "model(x[rows]).softmax(1)"
    ),
    "dead hidden layer": fault("input-ignored", CLASSIFIER, "F.relu(self.two(x))", "F.relu(self.two(x) - 5)"),
    "all weights zero": fault("input-ignored", CLASSIFIER, "model = Net()", INIT + "weight.data.zero_()"),
    "vanishing": fault(
        "input-ignored", CLASSIFIER, "x = F.relu(self.two(x))", "for _ in range(5): x = self.two(x).sigmoid()"
    ),
    "sgd too high": fault("step-too-large", CLASSIFIER, SGD, "lr=3, momentum=0.5"),
    "adam too high": fault("step-too-large", ATTENTION, "lr=0.01", "lr=0.5"),
    "sgd too low": fault("step-too-small", CLASSIFIER, SGD, "lr=0.001"),
    "adam too low": fault("step-too-small", REGRESSION, "lr=0.03", "lr=1e-5"),
    "too low by hand": fault("step-too-small", BY_HAND, "0.05", "1e-5"),
    "clipped to nothing": fault(
        "step-too-small",
        CLASSIFIER,
        "loss.backward()",
        "loss.backward()\n        nn.utils.clip_grad_norm_(model.parameters(), 1e-3)",
    ),
    "schedule stepped for each batch": fault(
        "step-too-small",
        CLASSIFIER,
        "for epoch",
        "decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)\nfor epoch",
        "optimizer.step()",
        "optimizer.step()\n        decay.step()",
        cause="optim.SGD",
    ),
    "weight decay": fault("step-off-course", CLASSIFIER, SGD, SGD + ", weight_decay=0.5"),
    "ascent": fault("step-off-course", BY_HAND, "w -= ", "w += "),
    "raw inputs": fault("input-scale", REGRESSION, "model = ", "x = 500 + 255 * x\nmodel = ", cause="255"),
    "inputs that saturate": fault(
        "input-scale", REGRESSION, "model = ", "x = 5000 + x\nmodel = ", cause="5000"
    ),
    "equal weights": fault(
        "initial-weights", CLASSIFIER, "model = Net()", INIT + "nn.init.constant_(weight, 0.1)"
    ),
    "large weights": fault(
        "initial-weights", CLASSIFIER, "model = Net()", INIT + "nn.init.normal_(weight, std=5)"
    ),
    "left in evaluation mode": fault(
        "evaluation-mode", IMAGES, "model.train()", "model.eval()", cause="model(images"
    ),
    "dropout as the share to keep": fault(
        "too-much-noise", CLASSIFIER, "F.relu(self.two(x))", "F.dropout(self.two(x).relu(), 0.97)"
    ),
    "large targets": fault(
        "target-scale", REGRESSION, "model = ", "y = 3000 + 400 * y\nmodel = ", cause="3000"
    ),
    "view for permute": fault(
        "axes-scrambled",
        ATTENTION,
        "out(hidden).flatten(0, 1), tags[rows].flatten()",
        "out(hidden).view(-1, 8, 5), words[rows]",
    ),
    "softmax inside": fault("input-ignored", CLASSIFIER, "F.relu(self.one(x))", "F.softmax(self.one(x), 1)"),
    "a heavy penalty": fault(
        "term-dominates",
        CLASSIFIER,
        "loss.backward()",
        "(loss + 0.05 * sum(w.abs().sum() for w in model.parameters())).backward()",
    ),
    "reset in the loop": fault(
        "step-off-course",
        CLASSIFIER,
        "optimizer.zero_grad()",
        "optimizer.zero_grad()\n        model.out.reset_parameters()",
    ),
    "probabilities for log probabilities": fault(
        "log-missing", CLASSIFIER, OUT, "return self.out(x).softmax(1)", "F.cross_entropy", "F.nll_loss"
    ),
    "softmax for several labels": fault(
        "loss-has-floor",
        CLASSIFIER,
        OUT,
        "return self.out(x).softmax(1)",
        "F.cross_entropy(scores, labels[rows])",
        "F.binary_cross_entropy(scores, (data[rows, :5] > 0).float())",
    ),
    "too low, one sample at a time": fault(
        "step-too-small", CLASSIFIER, SGD, "lr=1e-4", "range(6)", "range(1)", "split(32)", "split(1)"
    ),
    "no activation": fault("no-activation", BINARY, " nn.Tanh(),", "", cause="model(x)"),
    "term left out": fault(
        "term-left-out",
        CLASSIFIER,
        "loss.backward()",
        "total = loss + scores.square().mean()\n        loss.backward()",
        cause="total",
    ),
    "plain tensor": fault(
        "tensor-not-trained",
        CLASSIFIER,
        "    def forward",
        "        self.table = torch.rand(24, 5)\n    def forward",
        OUT,
        "return x.softmax(1) @ self.table",
        ", self.out =",
        " =",
        ", nn.Linear(24, 5)",
        "",
        cause="@ self.table",
    ),
}

# These learn badly or not at all, and no line of their model, loss or optimizer is at fault.
BLAMELESS = {
    "labels that are noise": edited(
        CLASSIFIER, "class Net", "labels = labels[torch.randperm(320)]\nclass Net"
    ),
    "targets that are mostly noise": edited(
        REGRESSION, "model = ", "y = y + 6 * torch.randn(256, 1)\nmodel = "
    ),
    "a likelihood of noisy readings": """\
readings = 3 + torch.randn(30)
mean = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.Adam([mean], lr=0.2)
for step in range(120):
    optimizer.zero_grad()
    guesses = mean + 0.1 * torch.randn(8, 1)
    loss = -torch.distributions.Normal(guesses, 1.0).log_prob(readings).mean()
    loss.backward()
    optimizer.step()
""",
    "label smoothing": edited(CLASSIFIER, "labels[rows])", "labels[rows], label_smoothing=0.5)"),
    "soft targets": edited(
        BINARY,
        "F.binary_cross_entropy_with_logits(scores, y)",
        "F.binary_cross_entropy(scores.sigmoid(), 0.3 + 0.4 * y)",
    ),
    "a penalty on the weights": edited(
        CLASSIFIER,
        "loss.backward()",
        "(loss + 0.02 * sum(w.square().sum() for w in model.parameters())).backward()",
    ),
    "batch norm on noise": edited(IMAGES, "layers = ", "labels = labels[torch.randperm(128)]\nlayers = "),
    "sequence first on noise": edited(
        SEQUENCES, "class Net", "labels = labels[torch.randperm(192)]\nclass Net"
    ),
    "pairs of views": edited(
        CLASSIFIER,
        "scores = model(data[rows])",
        "views = F.normalize(model(data[rows].repeat(2, 1) + 0.3 * torch.randn(64, 12)))",
        "F.cross_entropy(scores, labels[rows])",
        "F.cross_entropy(10 * views[:32] @ views[32:].T, torch.arange(32))",
    ),
    "two optimizers that take turns": edited(
        REGRESSION,
        "for epoch",
        "critic = nn.Linear(1, 1)\noptimizer, other = (torch.optim.Adam(m.parameters()) for m in (model, critic))\nfor epoch",
        "F.mse_loss(predicted, y[rows])",
        "F.softplus(-critic(predicted)).mean()",
        "optimizer.step()",
        "optimizer.step()\n        other.zero_grad()\n        (F.softplus(critic(predicted.detach())) + F.softplus(-critic(y[rows]))).mean().backward()\n        other.step()",
    ),
    "a short run": edited(CLASSIFIER, "range(6)", "range(1)"),
    "a slow run": edited(CLASSIFIER, SGD, "lr=0.06"),
    "one sample at a time": edited(
        CLASSIFIER, "range(6)", "range(1)", "split(32)", "split(1)", SGD, "lr=0.02"
    ),
    "a likelihood below zero": edited(
        REGRESSION,
        "F.mse_loss(predicted, y[rows])",
        "F.gaussian_nll_loss(predicted, y[rows] / 20, model(1 - x[rows]).exp())",
    ),
}
