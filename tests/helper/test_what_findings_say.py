"""What a finding says beyond its code and line, and when it names no line."""

import pytest
from programs import assert_names_cause, execute


def test_is_not_sure_about_what_happened_before_the_trace():
    import torch

    import gradviz

    loss = torch.ones(1, requires_grad=True).exp()
    loss.backward()
    with pytest.raises(RuntimeError), gradviz.trace() as run:
        loss.backward()
    assert run.findings[0].cause is None
    assert "not sure" in str(run)


def test_says_nothing_about_other_errors():
    outcome = execute("model(x).item()")
    assert outcome.error and outcome.run.findings == []
    assert not hasattr(outcome.error, "__notes__")


def test_a_write_through_a_view_is_called_that():
    (finding,) = execute("h = model(x).tanh(); h.view(-1).mul_(2); train(h.sum())").run.findings
    assert finding.why.startswith("Through a view") and "the view" in finding.fix


def test_a_loss_from_inference_mode_is_not_mended_by_a_clone():
    run = execute("with torch.inference_mode(): loss = mse(model(x), y)\ntrain(loss.requires_grad_())").run
    (finding,) = run.findings
    assert finding.code == "inference-tensor" and "clone" not in finding.fix and "clone" in finding.band_aid
    assert len(run.weights) == str(run.draw()).count("gets no gradient") == 4


@pytest.mark.parametrize(
    "source",
    [
        "loss = mse(model(x), y)\nloss = loss + float('nan')  # cause",
        "loss = 2 * model(x)\nloss = loss + torch.tensor([-torch.inf])  # cause",
        "loss = nn.CrossEntropyLoss()(model(x), torch.full((8,), -100))  # cause\nloss = loss / 4",
        "loss = model(x).exp().log()\nloss = loss.sum() + nn.functional.kl_div(y, -y.abs())  # cause",
    ],
    ids=["a plain number", "a mask", "a division by a number", "a harmless logarithm"],
)
def test_an_innocent_line_is_not_blamed_for_a_nan(source):
    (finding,) = execute(f"{source}\ntrain(loss.mean())").run.findings
    assert finding.code == "gradient-not-finite"
    assert finding.cause is None or finding.cause.text.endswith("# cause")


def test_the_mean_of_nothing_is_named_among_other_operations():
    source = "loss = model(x)\nloss = loss[y > 99].mean()  # cause\ntrain(loss + 1)"
    assert "`mean`" in assert_names_cause(source, "gradient-not-finite").run.findings[0].why


def test_a_bare_tensor_is_left_out_beside_another():
    source = """
        w = torch.ones(3, 1, requires_grad=True)
        b = torch.zeros(1, requires_grad=True)  # cause
        optimizer = torch.optim.SGD([w])
        for _ in range(3):
            train(mse(x @ w + b, y))
    """
    assert_names_cause(source, "weight-not-optimized")


def test_a_bare_tensor_behind_a_cut_is_counted():
    source = """
        w, v = torch.ones(3, 3, requires_grad=True), torch.ones(3, 1, requires_grad=True)
        for _ in range(3):
            mse((x @ w).detach() @ v, y).backward()
            v.data -= 0.01 * v.grad
            v.grad = None
    """
    run = execute(source).run
    assert [weight.fate for weight in run.weights] == ["cut", "trains"]
    assert "1 of 2 trainable weights" in str(run)


def test_a_lone_result_is_not_named_after_the_first_unpacked_one():
    source = "outputs, state = nn.GRU(3, 3)(x)\nstate = state.detach()\ntrain(state.sum())"
    (finding,) = execute(source).run.findings
    assert "`outputs`" not in finding.why


@pytest.mark.parametrize(
    "cut", ["torch.no_grad()(model[2])(h)", "torch.tensor(model[2](h).tolist())", "model[2](h) > 0"]
)
def test_any_cut_inside_a_reentrant_checkpoint_is_reported(cut):
    source = f"""
        for _ in range(3):
            train(checkpoint(lambda h: h + ({cut}), model[0](x), use_reentrant=REENTRANT).mean())
    """
    run = execute(source.replace("REENTRANT", "True")).run
    assert [finding.code for finding in run.findings] == ["graph-cut"]
    assert [weight.fate for weight in run.weights] == ["trains", "trains", "cut", "cut"]
    (as_its_fix_says,) = execute(source.replace("REENTRANT", "False")).run.findings
    assert as_its_fix_says.cause


@pytest.mark.parametrize("argument", ["loss.clone()", "loss.detach().clone()", "torch.tensor(loss.item())"])
def test_a_copy_of_the_loss_as_its_own_gradient(argument):
    source = f"loss = mse(model(x), y)\nloss.backward({argument})  # cause\noptimizer.step()"
    assert_names_cause(source, "gradient-argument")
    assert not execute(source.replace(argument, f"1 / {argument}")).run.findings


def test_weight_norm_after_the_optimizer_and_before_the_first_call():
    source = """
        nn.utils.parametrizations.weight_norm(model[0])
        for _ in range(3):
            train(mse(model(x), y))
    """
    findings = execute(source).run.findings
    assert {finding.code for finding in findings} == {"weight-not-optimized"}
    assert all("weight_norm" in finding.cause.text or "SGD" in finding.cause.text for finding in findings)


def test_a_rate_of_zero_may_be_a_tensor():
    source = """
        optimizer = torch.optim.Adam(model.parameters(), torch.tensor(0.0))  # cause
        for _ in range(3):
            train(mse(model(x), y))
    """
    assert "rate is 0" in assert_names_cause(source, "weight-not-moving").run.findings[0].why


def test_a_line_that_never_ran_is_not_blamed_for_a_scheduler_s_rate():
    source = """
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0)
        for step in range(3):
            if step == 1000:
                optimizer.param_groups[0]["lr"] = 1e-5
            mse(model(x), y).backward()
            optimizer.step()
            optimizer.zero_grad()
    """
    (finding,) = execute(source).run.findings
    assert (finding.code, finding.cause) == ("weight-not-moving", None)


def test_every_update_at_a_rate_of_zero_is_counted():
    source = """
        rate = torch.tensor(0.0)
        optimizer = torch.optim.SGD(model.parameters(), rate)
        for step in range(15):
            rate.fill_(0.1 if step < 3 else 0)
            train(mse(model(x), y))
    """
    (finding,) = execute(source).run.findings
    assert "The last 12 updates" in finding.why
    assert finding.cause is None  # the optimizer's line is innocent, since the model did train
    assert "schedule" not in finding.fix
