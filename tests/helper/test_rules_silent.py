"""Healthy idioms that look like faults."""

import pytest
from programs import assert_silent

IDIOMS = {
    "logging": """
        history, total = [], 0.0
        for _ in range(30):
            output = model(x)
            loss = mse(output, y)
            total += loss.item()
            history.append((loss.detach(), output.detach().numpy(), (output > 0).float().mean()))
            train(loss + 0.5)
    """,
    "a GAN": """
        maker = nn.Linear(3, 3)
        maker_optimizer = torch.optim.SGD(maker.parameters())
        for _ in range(12):
            fake = maker(x)
            train(model(fake.detach()).mean() - model(x).mean())
            maker_optimizer.zero_grad()
            (-model(fake).mean()).backward()
            maker_optimizer.step()
            for weight in model.parameters():
                weight.data.clamp_(-1, 1)
    """,
    "accumulation": """
        for index in range(24):
            mse(model(x), y).backward()
            if index % 4 == 3:
                optimizer.step()
                model.zero_grad(set_to_none=False)
    """,
    "a sum that is used": """
        for _ in range(3):
            total = 0
            for _ in range(12):
                total = total + mse(model(x), y)
            train(total)
    """,
    "a frozen backbone": """
        model[0].requires_grad_(False)
        for _ in range(12):
            train(mse(model(x), y))
    """,
    "a backbone in evaluation mode": """
        model[0].eval()
        for _ in range(12):
            with torch.no_grad():
                features = model[0](x)
            train(mse(model[2](features), y))
    """,
    "a teacher that is not frozen": """
        teacher = nn.Linear(3, 1)
        for _ in range(12):
            train(mse(model(x), teacher(x)))
    """,
    "straight through": """
        for _ in range(3):
            output = model(x)
            soft = mse(output + (output.round() - output).detach(), y)
            hard = mse(output.round(), y)
            train(soft + (hard - soft).detach())
    """,
    "a baseline": """
        baseline = 0.0
        for _ in range(12):
            loss = mse(model(x), y)
            train(loss - baseline)
            baseline = 0.9 * baseline + 0.1 * loss.item()
    """,
    "a weight from the loss itself": """
        for _ in range(3):
            loss = mse(model(x), y)
            train(loss * (1 / loss.item()) + 1e-8)
    """,
    "an adversarial input": """
        for _ in range(3):
            probe = model(x).detach().expand(8, 3).clone().requires_grad_()
            (slope,) = grad(mse(model(probe), y), probe)
            train(mse(model(x + 0.1 * slope.sign()), y) + mse(model(x), y))
    """,
    "first-order meta-learning": """
        w = torch.ones(3, requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=0.1)
        for _ in range(3):
            (slope,) = grad((w * x).square().mean(), w)
            train(((w - 0.1 * slope) * x).square().mean())
    """,
    "a bias that a derivative does not depend on": """
        for _ in range(12):
            rows = x.clone().requires_grad_()
            (slope,) = grad(model(rows).sum(), rows, create_graph=True)
            train(mse(slope, x))
    """,
    "truncated state": """
        state = torch.zeros(8, 1)
        for _ in range(30):
            state = model(x + state.detach())
            train(mse(state, y))
    """,
    "updates by hand": """
        for _ in range(30):
            mse(model(x), y).backward()
            with torch.no_grad():
                for weight in model.parameters():
                    weight -= 0.1 * weight.grad
                    weight.grad.zero_()
    """,
    "a closure": """
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=20)
        def closure():
            optimizer.zero_grad()
            loss = mse(model(x), y)
            loss.backward()
            return loss
        for _ in range(3):
            optimizer.step(closure)
    """,
    "a reentrant checkpoint with a live input": """
        for _ in range(12):
            train(mse(checkpoint(model[1:], model[0](x), use_reentrant=True), y))
    """,
    "a Function in NumPy": """
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, values):
                return torch.from_numpy(values.detach().numpy() * 2)
            @staticmethod
            def backward(ctx, incoming):
                return incoming * 2
        for _ in range(12):
            train(mse(Double.apply(model(x)), y))
    """,
    "a root of zero that is masked": """
        output = model(x)
        train((output - output.T).square().clamp(min=1e-9).sqrt().mean())
    """,
    "a view of a weight, made once": """
        w = torch.ones(3, requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=0.1)
        column = w.view(3, 1)
        for _ in range(12):
            train(mse(x @ column, y))
    """,
    "episodes of a policy in evaluation mode": """
        model.eval()
        for episode in range(3):
            scores = [model(x).sum() for _ in range(12)]
            if episode < 2:
                train(sum(scores))
    """,
    "evaluation with recording on that keeps nothing": """
        model.eval()
        for _ in range(12):
            output = model(x)
    """,
    "a policy gradient with a sampled action": """
        for _ in range(12):
            policy = torch.distributions.Normal(model(x), 1.0)
            train(-(policy.log_prob(policy.sample()) * y).mean())
    """,
    "one step on a copy for each task": """
        import copy
        for _ in range(12):
            learner = copy.deepcopy(model)
            optimizer = torch.optim.SGD(learner.parameters(), lr=0.1)
            train(mse(learner(x), y))
    """,
    "a hand-written update of all weights at once": """
        weights = list(model.parameters())
        for _ in range(12):
            model.zero_grad()
            mse(model(x), y).backward()
            with torch.no_grad():
                torch._foreach_add_(weights, [w.grad for w in weights], alpha=-0.1)
    """,
    "passes from another line after training": """
        for _ in range(3):
            train(mse(model(x), y))
        for _ in range(12):
            model.zero_grad()
            rows = x.clone().requires_grad_()
            model(rows).sum().backward()
            saliency = rows.grad.abs()
    """,
    "a layer frozen by dropping its gradient": """
        for _ in range(12):
            optimizer.zero_grad()
            mse(model(x), y).backward()
            model[2].weight.grad = None
            optimizer.step()
    """,
    "looking at the gradients of a model with a frozen layer": """
        model[0].requires_grad_(False)
        mse(model(x), y).backward()
        shown = [str(weight.grad) for weight in model.parameters()]
    """,
    "a second derivative that is allowed to be absent": """
        x.requires_grad_()
        (slope,) = grad(model[0](x).sum(), x, create_graph=True)
        curvature = grad(slope.sum(), x, allow_unused=True)
    """,
    "a function that tests for a gradient": """
        mse(model(x), y).backward()
        if torch.is_tensor(x.grad):
            x.grad.zero_()
    """,
    "a Function that returns its argument": """
        class Reverse(torch.autograd.Function):
            @staticmethod
            def forward(ctx, values):
                return values
            @staticmethod
            def backward(ctx, incoming):
                return -incoming
        for _ in range(3):
            train(mse(model[2](Reverse.apply(model[0](x))), y))
    """,
    "a learned first state, in one long sequence": """
        cell, first = nn.GRU(3, 3), nn.Parameter(torch.zeros(1, 3))
        optimizer.add_param_group({"params": [first, *cell.parameters()]})
        state = first
        for _ in range(15):
            outputs, state = cell(x, state)
            train(mse(model(outputs), y))
            state = state.detach()
    """,
    "a hinge that has been satisfied": """
        margin = nn.Parameter(torch.zeros(1))
        optimizer.add_param_group({"params": [margin]})
        for _ in range(20):
            train(mse(model(x), y) + torch.relu(0.25 - margin).sum())
    """,
    "data that requires a gradient, beside a bare weight": """
        w = torch.randn(3, 9, requires_grad=True)
        optimizer = torch.optim.SGD([w])
        x.requires_grad_()
        for _ in range(4):
            train((x @ w).square().mean())
    """,
    "an error that the program handles": """
        try:
            x.sum().backward()
        except RuntimeError:
            train(mse(model(x), y))
    """,
}


@pytest.mark.parametrize("idiom", IDIOMS)
def test_stays_silent(idiom):
    assert_silent(IDIOMS[idiom])
