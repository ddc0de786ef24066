"""One program in several spellings, which differ in the names of their operations. All get one answer."""

import pytest
from programs import assert_names_cause, assert_silent, execute


def spelled(*spellings):
    return pytest.mark.parametrize("spelling", spellings)


@spelled("torch.div(h, gap)", "torch.divide(h, gap)", "torch.float_power(h - 9, 0.5)", "(h + 9).arctanh()")
def test_the_operation_that_makes_a_nan_is_found_whatever_it_is_called(spelling):
    source = f"""
        gap = torch.zeros(8, 1)
        def score(h):
            part = {spelling}  # cause
            return part.sum()
        train(score({{}}))
    """
    assert_names_cause(source.format("output := model(x)"), "gradient-not-finite")
    # Once the model's output is gone, the model may be at fault too. The sum never is.
    (finding,) = execute(source.format("model(x)")).run.findings
    assert finding.cause is None or finding.cause.text.endswith("# cause")


@spelled("grad(u.sum(), x, retain_graph=True)[0]", "u.sum().backward(retain_graph=True) or x.grad")
def test_a_derivative_that_enters_the_loss_as_a_constant(spelling):
    source = f"""
        for _ in range(3):
            x = torch.randn(8, 3, requires_grad=True)
            u = model(x)
            slope = {spelling}  # cause
            train((slope[:, :1] - u).square().mean())
    """
    assert_names_cause(source, "missing-create-graph")


@spelled("x + 0.1 * x.grad.sign()", "x.detach() + 0.1 * x.grad", "(x + 0.1 * x.grad).detach()")
def test_an_input_that_is_moved_along_its_gradient_needs_no_history(spelling):
    assert_silent(f"""
        for _ in range(3):
            x = torch.randn(8, 3, requires_grad=True)
            mse(model(x), y).backward()
            moved = {spelling}
            train(mse(model(moved), y) + mse(model(x), y))
    """)


FIRST_DERIVATIVES = ("grad(u, x, create_graph=True)[0]", "u.backward(create_graph=True) or x.grad")


@spelled(*FIRST_DERIVATIVES)
def test_the_second_derivative_of_a_linear_function(spelling):
    start = f"x.requires_grad_()\nu = model[0](x).sum()\nslope = {spelling}\n"
    (finding,) = execute(start + "grad(slope.sum(), x)").run.findings
    assert finding.code == "unused-input" and "linear" in finding.why
    assert_silent(start + "grad(slope.sum(), x, allow_unused=True)")


@spelled("slope.sign()", "slope.clone().sign_()", "(slope > 0).float()", "torch.where(slope > 0, 1.0, -1.0)")
def test_the_sign_of_a_gradient_needs_no_create_graph(spelling):
    source = f"""
        x.requires_grad_()
        clean = mse(model(x), y)
        (slope,) = grad(clean, x)  # cause
        train(clean + mse(model(x + 0.1 * {spelling}), y))
    """
    assert_names_cause(source, "backward-twice")


@spelled("slope.detach()", "slope.data")
def test_a_gradient_that_the_program_detaches_is_meant_to_be_constant(spelling):
    assert_silent(f"""
        x.requires_grad_()
        for _ in range(3):
            u = model(x)
            (slope,) = grad(u.sum(), x, retain_graph=True)
            train(({spelling}[:, :1] - u).square().mean())
    """)


DRAW = """
    for _ in range(3):
        mean = model[0](x)
        draw = torch.distributions.Normal(mean, 1.0).sample()  # cause
        train({})
"""


@spelled(
    "(draw - mean).square()", "(-mean + draw).square()", "mse(mean, draw)", "(draw.double() - mean) ** 2"
)
def test_a_draw_that_is_scored_against_its_mean_is_meant_to_be_constant(spelling):
    assert_silent(DRAW.format(f"mse(model[2](draw), y) + ({spelling}).mean()"))


@spelled("draw", "draw - 0.5", "torch.cat([draw, mean], 1)[:, 2:6]")
def test_a_draw_that_goes_into_a_layer(spelling):
    loss = f"mse(model[2]({spelling}), y) + mean.square().mean()"
    assert_names_cause(DRAW.format(loss), "zero-gradient")


TWO_OPTIMIZERS = """
    head = nn.Linear(1, 1)
    other = torch.optim.SGD(head.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        mse(head(model(x)), y).backward()
        {}  # cause
        other.step()
        optimizer.step()
"""


@spelled("other.zero_grad()", "head.weight.grad = head.bias.grad = None")
def test_clearing_all_that_an_optimizer_holds_before_its_step(spelling):
    assert_names_cause(TWO_OPTIMIZERS.format(spelling), "gradients-cleared-early")


@spelled("model[0].zero_grad()", "model[0].weight.grad = model[0].bias.grad = None")
def test_clearing_one_layer_before_the_step_freezes_it(spelling):
    outcome = assert_silent(f"""
        for _ in range(3):
            optimizer.zero_grad()
            mse(model(x), y).backward()
            {spelling}
            optimizer.step()
    """)
    assert outcome.run.weights["0.weight"].fate == "discarded"


@spelled("torch.tensor([1, 2, 3])", "torch.as_tensor([1, 2, 3])", "torch.arange(3)")
def test_whole_numbers_may_be_indices_so_their_line_is_only_mentioned(spelling):
    (finding,) = execute(f"counts = {spelling}\ngrad(model(counts.float()).sum(), counts)").run.findings
    assert (finding.code, finding.cause) == ("not-floating-point", None)
    assert spelling in finding.related.text


@spelled("state.zero_()", "state.copy_(torch.zeros(8, 4))")
def test_a_state_that_is_overwritten_keeps_its_history(spelling):
    source = f"""
        state = torch.zeros(8, 4)
        for _ in range(2):
            {spelling}  # cause
            state = state + model[0](x)
            train(mse(model[2](state.tanh()), y))
    """
    assert_names_cause(source, "graph-carried-over")
