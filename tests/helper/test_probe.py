"""Pins the private parts of PyTorch that gradviz relies on."""

import sys

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction, checkpoint

from gradviz.recording import probe
from gradviz.recording.stack import user_frames


@pytest.fixture
def leaf():
    return torch.ones(2, requires_grad=True)


def test_sequence_numbers(leaf):
    expected = probe.next_sequence_number()
    assert probe.sequence_number(leaf.exp().grad_fn) == expected == probe.next_sequence_number() - 1


def test_outputs_bases_and_versions(leaf):
    result = leaf.double()
    assert probe.output_of(result.grad_fn)[:2] == ((2,), torch.float64)
    assert probe.base_of(result[0]) is result
    assert (probe.version_of(result), probe.version_of(result.add_(1))) == (0, 1)


def test_saved_tensors_held_changed_and_freed(leaf):
    changed, freed = leaf.exp(), leaf.exp()
    node = changed.grad_fn
    assert [slot for slot, *_ in probe.saved_tensors(node)] == ["result"]
    changed.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        list(probe.saved_tensors(node))
    freed.sum().backward()
    with pytest.raises(RuntimeError, match="second time"):
        list(probe.saved_tensors(freed.grad_fn))


def test_a_hook_is_seen_and_not_run(leaf):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: object(), lambda t: pytest.fail("unpacked")):
        result = leaf.sin()
    assert list(probe.saved_tensors(result.grad_fn)) == [("self", None, True)]


def test_the_frames_that_mark_calls(leaf):
    seen = set()

    class Spy(torch.nn.Module):
        def forward(self, values):
            frame = sys._getframe()
            while frame := frame.f_back:
                seen.add(frame.f_code)
            return values * 2

    assert probe.is_function(checkpoint(Spy(), leaf, use_reentrant=True).grad_fn)
    assert {probe.MODULE_CALL, probe.FUNCTION_APPLY or probe.CHECKPOINT, probe.CHECKPOINT} <= seen
    assert set(map(probe.function_with_forward, seen)) == {None, CheckpointFunction}
    assert next(user_frames(sys._getframe())).f_code.co_filename == __file__


def test_a_mode_can_be_removed_from_under_another():
    class Mode(TorchFunctionMode):
        pass

    lower, upper = Mode(), Mode()
    with upper:
        assert not probe.set_mode(lower, True)
        assert probe.modes() == [lower, upper]
        assert probe.set_mode(lower, False) and not probe.set_mode(lower, False)
        assert probe.modes() == [upper]


def test_transforms_are_seen_and_dispatch_modes_are_not_shown_our_work(leaf):
    from torch.utils.flop_counter import FlopCounterMode

    assert not probe.inside_func_transform()
    assert torch.vmap(lambda row: row * probe.inside_func_transform())(leaf).all()
    with FlopCounterMode(display=False) as counter, probe.undispatched():
        torch.ones(2, 2) @ torch.ones(2, 2)
    assert counter.get_total_flops() == 0


def test_a_modules_parts():
    model = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False))
    assert list(probe.children(model)) == [("0", model[0])]
    assert probe.own_parameters(model[0]) == {"weight": model[0].weight, "bias": None}


def test_the_frames_of_optimizers_scalers_and_decorators(leaf):
    seen = {"scopes": [], "tending": set(), "functions": set(), "codes": set(), "decorated": set()}

    class Spy(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            frame = sys._getframe(1)
            seen["functions"].add(func)
            while frame.f_code.co_filename != __file__:
                seen["codes"].add(frame.f_code)
                if probe.is_step_scope(args):
                    seen["scopes"].append(probe.step_scope(frame))
                seen["tending"].add(probe.clears_or_clips(frame))
                seen["decorated"].add(probe.decorated_function(frame))
                frame = frame.f_back
            return func(*args, **(kwargs or {}))

    def evaluate():
        pass

    with Spy():
        optimizer, scaler = torch.optim.SGD([leaf]), torch.amp.GradScaler("cpu")
        scaler.scale(leaf.sum()).backward()
        torch.nn.utils.clip_grad_norm_([leaf], 1)
        scaler.step(optimizer)
        optimizer.zero_grad()
        torch.no_grad()(evaluate)()
    assert {probe.ADDS_GROUP, probe.SCALES_LOSS} <= seen["codes"]
    assert {probe.UNSCALE, probe.set_grad_enabled} <= seen["functions"]
    assert {scope.name for scope in seen["scopes"] if scope} == {"Optimizer.step#SGD.step"}
    assert seen["tending"] == {"", "clip", probe.CLEARS}
    assert evaluate in seen["decorated"]


def test_norms_and_tracing(leaf):
    assert [norm.item() for norm in probe.norms([torch.tensor([3.0, 4.0])], 2)] == [5]
    assert not probe.is_jit_tracing()
    with probe.unobserved():
        assert not torch.overrides.has_torch_function_unary(leaf)


def test_a_scaler_leaves_its_flag_on_a_fused_optimizer(leaf):
    optimizer, scaler, seen = torch.optim.Adam([leaf], fused=True), torch.amp.GradScaler("cpu"), []
    optimizer.register_step_post_hook(lambda *_: seen.append(float(probe.found_inf(optimizer))))
    scaler.scale(leaf.sum() / 0).backward()
    scaler.step(optimizer)
    assert seen == [1] and probe.found_inf(optimizer) == 0


def test_subclasses_and_the_nodes_that_show_what_they_save(leaf):
    class Tagged(torch.Tensor):
        pass

    tagged, written = leaf.as_subclass(Tagged), leaf * 1
    written[0] *= leaf[1]
    assert probe.unwrapped(tagged) is tagged and not probe.is_wrapper(tagged)
    assert probe.has_memory(leaf.untyped_storage()) and not probe.has_memory(
        leaf.to("meta").untyped_storage()
    )
    assert probe.shows_what_it_saves(leaf.exp().grad_fn) and not probe.shows_what_it_saves(written.grad_fn)


def test_a_step_without_hooks(leaf):
    optimizer, calls = torch.optim.SGD([leaf], lr=1), []
    optimizer.register_step_pre_hook(lambda *_: calls.append("hook"))
    leaf.sum().backward()
    probe.step_without_hooks(optimizer)
    assert leaf.tolist() == [0, 0] and not calls
