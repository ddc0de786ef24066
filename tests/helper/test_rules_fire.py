"""Other forms of the faults in docs/errors.md."""

import pytest
from programs import assert_names_cause

FORMS = {
    "graph-cut/through NumPy": """
        import numpy as np
        values = model(x).detach().numpy()  # cause
        spectrum = np.abs(values)
        train(torch.from_numpy(spectrum).mean())
    """,
    "graph-cut/through summed floats": """
        total = 0
        for row in x:
            total += model(row).item()  # cause
        train(torch.tensor(total / 8))
    """,
    "graph-cut/integers": """
        guess = model(x).argmax(0)  # cause
        train(guess.float().sum())
    """,
    "graph-cut/the nearer of two": """
        features = model[:2](x).detach()
        guess = model[2](features).argmax(0)  # cause
        train(guess.float().sum())
    """,
    "graph-cut/hidden by a rewrap": """
        loss = mse(model(x).detach(), y)  # cause
        train(loss.requires_grad_())
    """,
    "graph-cut/one term": """
        penalty = model[0].weight.abs().sum().item()  # cause
        train(mse(model(x), y) + 0.1 * penalty)
    """,
    "graph-cut/the first layers": """
        hidden = model[:2](x).data  # cause
        train(mse(model[2](hidden), y))
    """,
    "graph-cut/in a model that is all in evaluation mode": """
        model.eval()
        hidden = model[:2](x).detach()  # cause
        train(mse(model[2](hidden), y))
    """,
    "graph-cut/the math module": """
        import math
        scale = nn.Parameter(torch.zeros(()))
        optimizer.add_param_group({"params": [scale]})
        factor = math.exp(scale)  # cause
        train(mse(model(x) * factor, y))
    """,
    "graph-cut/written into another layer": """
        layer = nn.Linear(1, 8, bias=False)
        layer.weight.data = model(x)  # cause
        train(layer(y).sum())
    """,
    "graph-cut/the student and not the teacher": """
        teacher = nn.Linear(3, 1)
        target = teacher(x).detach()
        output = model(x).detach()  # cause
        train(mse(target, output))
    """,
    "recording-off/left off": """
        torch.set_grad_enabled(False)  # cause
        train(mse(model(x), y))
    """,
    "recording-off/inference": """
        with torch.inference_mode():
            output = model(x)  # cause
        train(mse(output, y))
    """,
    "nothing-requires-grad/never thawed": """
        maker = nn.Linear(3, 3)
        maker_optimizer = torch.optim.SGD(maker.parameters())
        for _ in range(2):
            train(model(maker(x).detach()).sum())
            model.requires_grad_(False)  # cause
    """,
    "nothing-requires-grad/a rebinding update": """
        w = torch.ones(3, requires_grad=True)
        for _ in range(2):
            mse(model(x * w), y).backward()
            with torch.no_grad():
                w = w - 0.1 * w.grad  # cause
    """,
    "missing-create-graph/inside a residual": """
        x.requires_grad_()
        u = model(x)
        (slope,) = grad(u.sum(), x, retain_graph=True)  # cause
        train((slope[:, :1] + u).square().mean())
    """,
    "missing-create-graph/seen as a second pass": """
        x.requires_grad_()
        loss = mse(model(x), y)
        (slope,) = grad(loss, x)  # cause
        train(loss + slope.norm())
    """,
    "unused-input/marked too late": """
        output = model(x).sum()
        x.requires_grad_()  # cause
        grad(output, x)
    """,
    "unused-input/allowed": """
        x.requires_grad_()
        copy = x.clone()  # cause
        grad(model(x).sum(), copy, allow_unused=True)[0].norm()
    """,
    "graph-carried-over/kept by the caller of a helper": """
        def encode(rows):
            return model(rows) * 2
        target = encode(x + 1)  # cause
        for _ in range(2):
            train(mse(encode(x), target))
    """,
    "graph-carried-over/handed straight to the loop": """
        def collect():
            before = model(x)  # cause
            return x, before
        def update(rows, before):
            for _ in range(2):
                train((model(rows) - before).exp().mean())
        update(*collect())
    """,
    "graph-carried-over/kept by an object": """
        class Runner:
            state = None
            def __call__(self):
                output, self.state = cell(x, self.state)  # cause
                return output
        cell, runner = nn.GRU(3, 2), Runner()
        optimizer = torch.optim.SGD(cell.parameters())
        for _ in range(2):
            train(runner().sum())
    """,
    "graph-carried-over/behind retain_graph": """
        state = torch.zeros(8, 1)
        for _ in range(2):
            state = model(x + state)  # cause
            state.sum().backward(retain_graph=True)
            optimizer.step()
    """,
    "backward-twice/captured by reentrant checkpoints": """
        shift, hidden = model(x).exp(), model[0](x)
        for _ in range(2):
            hidden = checkpoint(lambda h: (h + shift).sin(), hidden, use_reentrant=True)  # cause
        train(hidden.sum())
    """,
    "changed-in-place/by a layer in a container": """
        net = nn.Sequential(
            nn.Linear(3, 4),
            nn.ReLU(inplace=True),
            nn.Sigmoid(),
            nn.ReLU(inplace=True),  # cause
        )
        net(x).sum().backward()
    """,
    "weight-not-optimized/rebuilt from old numbers": """
        def widen(layer):
            rows = layer.weight.detach() * 2
            layer.weight = nn.Parameter(rows)  # cause
        widen(model[0])
        for _ in range(3):
            model.zero_grad()
            train(mse(model(x), y))
    """,
    "backward-twice/only a gradient's sign is used": """
        clean = mse(model(x.requires_grad_()), y)
        (slope,) = torch.autograd.grad(clean, x)  # cause
        train(clean + mse(model(x + 0.1 * slope.sign()), y))
    """,
    "backward-twice/a gradient is detached on purpose": """
        clean = mse(model(x.requires_grad_()), y)
        (slope,) = torch.autograd.grad(clean, x)  # cause
        train(clean + mse(model(x + 0.1 * slope.detach()), y))
    """,
    "missing-create-graph/rewrapped, beside the loss that it freed": """
        clean = mse(model(x.requires_grad_()), y)
        (slope,) = torch.autograd.grad(clean, x)  # cause
        train(clean + slope.detach().requires_grad_().square().sum())
    """,
    "graph-cut/a penalty on the gradient of the other term": """
        clean = mse(model(x.requires_grad_()), y)
        (slope,) = torch.autograd.grad(clean, x, create_graph=True)
        slope = slope.detach().requires_grad_()  # cause
        train(clean + slope.square().sum())
    """,
    "backward-twice/in a loop over outputs": """
        for output in model(x):
            output.backward()  # cause
    """,
    "checkpoint-no-input-grad/silently": """
        hidden = checkpoint(model[:2], x, use_reentrant=True)  # cause
        model[2](hidden).sum().backward()
    """,
    "changed-in-place/through a view": """
        output = model(x).exp()
        output[0].zero_()  # cause
        train(output.sum())
    """,
    "changed-in-place/on the side": """
        table = nn.Embedding(4, 3, max_norm=0.1)
        scores = model(table.weight)
        rows = table(torch.tensor([0]))  # cause
        (scores.sum() + rows.sum()).backward()
    """,
    "non-leaf-misused/deep copy": """
        import copy
        model.last = model(x)  # cause
        copy.deepcopy(model)
    """,
    "weight-not-optimized/a plain list": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.hidden = [nn.Linear(3, 3)]  # cause
                self.head = nn.Linear(3, 1)
            def forward(self, rows):
                return self.head(self.hidden[0](rows))
        net = Net()
        optimizer = torch.optim.SGD(net.parameters())
        for _ in range(3):
            train(mse(net(x), y))
    """,
    "weight-not-optimized/built again, with a helper function": """
        def block():
            return nn.Linear(3, 3)
        class Net(nn.Sequential):
            def __init__(self):
                super().__init__(block(), nn.Linear(3, 1))
        optimizer = torch.optim.SGD(Net().parameters(), lr=0.1)
        net = Net()  # cause
        for _ in range(3):
            train(mse(net(x), y))
    """,
    "weight-not-optimized/left out": """
        body, head = nn.Linear(3, 1), nn.Linear(1, 1)
        optimizer = torch.optim.SGD(head.parameters())  # cause
        for _ in range(3):
            train(mse(head(body(x)), y))
    """,
    "weight-not-optimized/an empty list": """
        net = nn.Module()
        net.scale = nn.Parameter(torch.ones(3)).double()  # cause
        torch.optim.SGD(net.parameters())
    """,
    "never-stepped/a lost update": """
        layer = nn.Linear(3, 1)
        for _ in range(20):
            layer.zero_grad()
            mse(layer(x), y).backward()
            for weight in layer.parameters():
                weight = weight - 0.1 * weight.grad  # cause
    """,
    "gradients-not-cleared/by hand": """
        w = torch.ones(3, requires_grad=True)
        for _ in range(5):
            w.square().sum().backward()  # cause
            w.data -= 0.1 * w.grad
    """,
    "graph-grows/a list": """
        def main():
            losses = []
            for _ in range(15):
                loss = mse(model(x), y)
                train(loss)
                losses.append(loss)  # cause
        main()
    """,
    "graph-grows/evaluation": """
        total = 0
        for _ in range(12):
            total += mse(model(x), y)  # cause
        train(mse(model(x), y))
    """,
    "graph-grows/outputs kept while evaluating": """
        model.eval()
        outputs = []
        for _ in range(12):
            output = model(x)
            outputs.append(output)  # cause
    """,
    "graph-grows/outputs joined while evaluating": """
        train(mse(model(x), y))
        model.eval()
        joined = torch.empty(0, 1)
        for _ in range(12):
            joined = torch.cat([joined, model(x)])  # cause
        model.train()
        train(mse(model(x), y))
    """,
    "never-stepped/from some step on": """
        for step in range(30):
            optimizer.zero_grad()
            mse(model(x), y).backward()  # cause
            if step < 17:
                optimizer.step()
    """,
    "weight-not-optimized/a list that several lines fill": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.stages = []  # cause
                self.stages.append(nn.Linear(3, 3))
                self.stages.append(nn.Linear(3, 3))
                self.head = nn.Linear(3, 1)
            def forward(self, rows):
                return self.head(self.stages[1](self.stages[0](rows)))
        net = Net()
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(3):
            train(mse(net(x), y))
    """,
    "graph-cut/a gradient that is looked at and is None": """
        w = torch.ones(3, requires_grad=True)
        rows = x * w.detach()  # cause
        model(rows).sum().backward()
        shown = str(w.grad)
    """,
    "graph-cut/hidden by allow_unused": """
        x.requires_grad_()
        rows = x.detach()  # cause
        slopes = grad(model(rows).sum(), x, allow_unused=True)
    """,
    "unused-input/marked late, and looked at": """
        output = model(x)
        x.requires_grad = True  # cause
        output.sum().backward()
        shown = str(x.grad)
    """,
    "nothing-requires-grad/an input that is looked at": """
        rows = torch.randn(8, 3)  # cause
        model(rows).sum().backward()
        shown = str(rows.grad)
    """,
    "gradient-not-finite/Adam in float16": """
        model.half()  # cause
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            train(mse(model(x.half() * 0).float(), y))
    """,
    "graph-carried-over/a loss made outside the closure": """
        loss = mse(model(x), y)  # cause
        torch.optim.LBFGS(model.parameters()).step(lambda: (loss.backward(), loss.item())[1])
    """,
    "zero-gradient/a Function's own backward": """
        class Round(torch.autograd.Function):
            @staticmethod
            def forward(ctx, values):
                return values.round()
            @staticmethod
            def backward(ctx, incoming):
                return torch.zeros_like(incoming)  # cause
        for _ in range(12):
            train(mse(Round.apply(model(x)), y))
    """,
    "weight-unused/a result dropped in a short run": """
        for _ in range(3):
            hidden = model[0](x)  # cause
            train(mse(model[2](torch.ones(8, 4)), y))
    """,
    "graph-cut/in the second of three trainings": """
        for is_cut in (False, True, False):
            body, head = nn.Linear(3, 4), nn.Linear(4, 1)
            optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
            for _ in range(70):
                hidden = body(x)
                if is_cut:
                    hidden = hidden.detach()  # cause
                train(mse(head(hidden), y))
    """,
    "ready-twice/one checkpoint and find_unused_parameters": """
        class Net(nn.Sequential):
            def forward(self, rows):
                return checkpoint(self[1], self[0](rows), use_reentrant=True)  # cause
        import torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        try:
            net = Net(nn.Linear(3, 3), nn.Linear(3, 1))
            shared = nn.parallel.DistributedDataParallel(net, find_unused_parameters=True)
            shared(x).sum().backward()
        finally:
            torch.distributed.destroy_process_group()
    """,
    "no-derivative/floor division": """
        whole = model(x) // 2  # cause
        train(whole.sum())
    """,
    "no-derivative/class weights that require a gradient": """
        nn.functional.cross_entropy(x, torch.zeros(8).long(), weight=model[0].weight[0])  # cause
    """,
    "function-backward/an instance is called": """
        class Same(torch.autograd.Function):
            def forward(self, values):
                return values
        Same()(x)  # cause
    """,
    "nothing-requires-grad/one None among the gradients": """
        model[0].requires_grad_(False)  # cause
        mse(model(x), y).backward()
        torch.cat([weight.grad for weight in model.parameters()])
    """,
    "numpy-on-graph/losses kept for a plot": """
        import numpy as np
        losses = []
        for _ in range(3):
            loss = mse(model(x), y)
            train(loss)
            losses.append(loss)  # cause
        np.asarray(losses)
    """,
    "weight-not-optimized/a model from a function, made again": """
        def build():
            return nn.Linear(3, 1)
        model = build()  # cause
        for _ in range(3):
            model.zero_grad()
            train(mse(model(x), y))
    """,
    "weight-not-optimized/parameters in a plain list": """
        model.scales = [nn.Parameter(torch.ones(1))]  # cause
        for _ in range(3):
            train(mse(model(x) * model.scales[0], y))
    """,
    "grad-is-none/gradients that are only returned": """
        for _ in range(3):
            grad(mse(model(x), y), list(model.parameters()))  # cause
            optimizer.step()
    """,
    "nothing-requires-grad/a constant for an empty batch": """
        for size in (8, 8, 0):
            loss = mse(model(x), y) if size else torch.tensor(0.0)  # cause
            train(loss)
    """,
    "graph-cut/the loss of a frozen model is made a leaf": """
        loss = mse(model.requires_grad_(False)(x), y)
        loss.requires_grad_()  # cause
        loss.backward()
    """,
    "non-leaf-misused/a result assigned to a parameter": "model[0].weight = model[0].weight * 2  # cause",
    "gradient-not-finite/Adam in float16 jumps to infinity, which is no divergence": """
        model.half()  # cause
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            train(1e-3 * mse(model(x.half()), y.half()))
    """,
    "weight-unused/a returned result is dropped": """
        def refine(rows):
            return model[0](rows).tanh()
        for _ in range(3):
            hidden = refine(x)  # cause
            train(mse(model[2](torch.ones(8, 4)), y))
    """,
    "graph-cut/backward on a plain number": """
        loss = mse(model(x), y).item()  # cause
        (loss / 2).backward()
    """,
    "recording-off/a hook on its result": """
        with torch.no_grad():  # cause
            output = model(x)
        output.register_hook(print)
    """,
    "nothing-requires-grad/retain_grad behind a frozen model": """
        model.requires_grad_(False)  # cause
        model(x).retain_grad()
    """,
    "gradient-not-finite/anomaly mode stops a node later": """
        with torch.autograd.detect_anomaly():
            nothing = model(x) * 0
            root = nothing.sqrt()  # cause
            train(root.sum())
    """,
    "gradient-not-finite/anomaly mode after a NaN in forward": """
        with torch.autograd.detect_anomaly():
            logs = (-model(x).abs()).log()  # cause
            train(logs.square().sum())
    """,
    "loss-not-scalar/complex": """
        loss = torch.fft.fft(model(x), dim=0).sum()  # cause
        train(loss)
    """,
    "changed-in-place/out=": """
        torch.add(model(x), 1, out=y)  # cause
    """,
    "non-leaf-misused/sent to another process": """
        from multiprocessing.reduction import ForkingPickler
        output = model(x)  # cause
        ForkingPickler.dumps(output)
    """,
    "no-derivative/a Function with no backward": """
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, values):
                return values * 2
        output = Double.apply(model(x))  # cause
        train(output.sum())
    """,
    "weight-not-optimized/a replaced head under a scaler": """
        model[0].requires_grad_(False)
        model[2] = nn.Linear(4, 1)  # cause
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(mse(model(x), y)).backward()
        scaler.step(optimizer)
    """,
    "weight-not-optimized/a new model for every step": """
        for _ in range(12):
            model = nn.Linear(3, 1)  # cause
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            train(mse(model(x), y))
    """,
    "zero-gradient/a sample, where another term trains the encoder": """
        for _ in range(3):
            mean = model[0](x)
            code = torch.distributions.Normal(mean, 1.0).sample()  # cause
            train(mse(model[2](code), y) + mean.square().mean())
    """,
    "zero-gradient/cross-entropy over one class": """
        for _ in range(12):
            loss = nn.functional.cross_entropy(model(x), torch.zeros(8).long())  # cause
            train(loss)
    """,
}


@pytest.mark.parametrize("form", FORMS)
def test_names_the_line(form):
    assert_names_cause(FORMS[form], form.partition("/")[0])
