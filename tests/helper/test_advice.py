"""A Fix is a claim about the program, so it changes with what the run shows."""

import pytest
from programs import execute

CACHED = "kept = {}(x).tanh()\nfor _ in range(2): train(mse(model[2](kept), y))"
SHARED = (
    "hidden = model(x).tanh()\ntrain(hidden.sum()) if {} "
    "else hidden.sum().backward()\nhidden.mean().backward()"
)
BY_HAND = (
    "w = torch.ones(3, requires_grad=True)\nfor _ in range(5):\n "
    "   w.square().sum().backward(); w.data -= 0.01 * w.grad"
)
DEAD = (
    "model[1] = nn.ReLU(); nn.init.constant_(model[0].bias, -99)\nfor _ in range(12): train(mse(model(x), y))"
)
GAN = """
maker = nn.Linear(3, 3)
maker_optimizer = torch.optim.SGD(maker.parameters())
for _ in range(4):
    fake = maker(x).detach()
    train(model(fake).mean() - model(x).mean())
    (-model(fake).mean()).backward()
    maker_optimizer.step()
"""
DRAW = "train(torch.distributions.Laplace(model(x), 1.0).sample().sum())"
SCALER = "scaler = torch.amp.GradScaler('cpu')\nscaler.scale(mse(model(x), y)).backward()\nscaler.update()"


@pytest.mark.parametrize(
    ("source", "said", "unsaid"),
    [
        (BY_HAND, "w.grad.zero_()", "zero_grad"),
        (
            CACHED.format("model[0]"),
            "If `model.0.weight` and `model.0.bias` should learn through it",
            "between steps",
        ),
        (CACHED.format("nn.Linear(3, 4)"), "`detach()` it", "should learn"),
        (SHARED.format(True), "A step lies between", "retain_graph=True`."),
        (SHARED.format(False), "Add the losses", "detach"),
        ("train(mse(model(x), y / y[:1].std()))", "skip such a batch", "clamp"),
        ("train((model(x) * 0).sqrt().sum())", "small constant", "batch"),
        (
            "with torch.inference_mode(): out = model(x)\ntrain(out.clone().sum())",
            "inference mode",
            "Lightning",
        ),
        ("train(torch.from_numpy(model(x).detach().numpy() * 2).sum())", "with torch operations", "itself"),
        (DEAD, "the rate", "Tuning the learning rate"),
        (SCALER, "skip `update` too", "even if"),
        (GAN, "only for those", "that you log"),
        (DRAW, "rsample()", "recording on"),
    ],
    ids=[
        "no optimizer",
        "cached",
        "cached data",
        "step between",
        "no step",
        "one sample",
        "root",
        "inference",
        "NumPy",
        "dead",
        "scaler",
        "shared by two losses",
        "a draw",
    ],
)
def test_the_advice_fits_the_program(source, said, unsaid):
    (finding,) = execute(source).run.findings
    assert (
        said in finding.fix and unsaid not in finding.fix and unsaid not in finding.band_aid.partition(":")[0]
    )
