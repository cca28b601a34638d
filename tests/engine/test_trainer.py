import copy
from functools import partial

import numpy as np
import pytest
import torch
from oracles import distance, flat, plain_logp, random_adapter, random_rows, tiny, with_peft

from titer.engine import projection, trainer
from titer.engine.adapters import Adapter, unflatten
from titer.engine.device import best_device
from titer.engine.model import Model
from titer.engine.pointwise import cross_entropy
from titer.engine.rows import Rows
from titer.engine.scorer import Scorer
from titer.engine.specs import AdamW, Lora, Steering
from titer.engine.trainer import Learner, gradients, train_step


@pytest.fixture
def model():
    return Model(tiny())


@pytest.fixture
def adapter(model):
    return random_adapter(model.dims, 1)


@pytest.mark.parametrize("pieces", [1, 2])
def test_the_loss_is_a_mean_over_tokens_not_over_passes(model, adapter, monkeypatch, pieces):
    # Token 4 costs 4 and token 1 costs 1.
    monkeypatch.setattr(trainer, "cross_entropy", lambda _, targets, shares, cap: targets * shares)
    rows = Rows.replies([[7, 8, 9, 10], [11]], [[4], [1, 1, 1]])
    assert float(gradients(model, [adapter], [rows], pieces)[0].loss) == 1.75


@pytest.mark.parametrize(("width", "cap"), [(300, None), (40_003, None), (40_003, 30.0)])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 5e-3)])
def test_the_loss_and_its_gradient_are_torchs(width, cap, dtype, error):
    """By the kernel, where there is a GPU."""
    torch.manual_seed(0)
    with best_device():
        logits, shares = (20 * torch.randn(9, width)).to(dtype), torch.rand(9)
        targets = torch.tensor([0, width - 1, *range(7, 13), logits[8].argmax()])
    exact = logits.double().requires_grad_()
    capped = cap * torch.tanh(exact / cap) if cap else exact
    expected = torch.nn.functional.cross_entropy(capped, targets, reduction="none") * shares
    assert distance(cross_entropy(logits, targets, shares, cap), expected) < 1e-5
    assert distance(logits, torch.autograd.grad(expected.sum(), exact)[0]) < error


def test_long_lanes_of_a_wide_model_each_get_a_pass(monkeypatch):
    monkeypatch.setattr("titer.engine.model.FOLD_FROM_WIDTH", 0)
    monkeypatch.setattr("titer.engine.model.LARGE_TOKENS", 50)
    model, lanes, one_pass = Model(tiny()), [], trainer._pass
    monkeypatch.setattr(
        trainer, "_pass", lambda *given: lanes.append(len(given[1])) or one_pass(*given)
    )
    batches = [Rows.replies([[7] * length], [[8]]) for length in (50, 50, 20, 20)]
    gradients(model, [random_adapter(model.dims, 1)] * 4, batches)
    assert lanes == [1, 1, 2]


@pytest.mark.parametrize("budget", [70, 30, 1])
def test_the_gradient_is_the_same_in_pieces_and_recomputed(model, adapter, budget):
    rows = random_rows(0)
    [whole] = gradients(model, [adapter], [rows])
    model.training_tokens, model.logit_rows = budget, 8
    [split] = gradients(model, [adapter], [rows])
    assert distance(split.weights, whole.weights) < 1e-5
    assert float(split.loss) == pytest.approx(float(whole.loss), rel=1e-6)


def test_padding_to_few_shapes_changes_nothing(model, adapter):
    batches = [random_rows(0), random_rows(1, count=2)]
    plain = gradients(model, [adapter, adapter], batches)
    model.graphed_tokens = 10**6
    for ours, expected in zip(gradients(model, [adapter, adapter], batches), plain, strict=True):
        assert distance(ours.weights, expected.weights) < 1e-5
        assert float(ours.loss) == pytest.approx(float(expected.loss), rel=1e-6)


def test_a_step_that_runs_out_of_memory_is_retried_in_smaller_pieces(model, adapter, monkeypatch):
    batches = [random_rows(0), random_rows(1)]
    whole = gradients(model, [adapter, adapter], batches)
    hidden, refused = model.hidden, []

    def with_little_memory(batch, edits, recompute=False):
        if len(batch.tokens) > 60:
            refused.append(len(batch.tokens))
            raise torch.OutOfMemoryError
        return hidden(batch, edits, recompute)

    monkeypatch.setattr(model, "hidden", with_little_memory)
    retried = gradients(model, [adapter, adapter], batches)
    assert refused
    assert max(distance(a.weights, b.weights) for a, b in zip(retried, whole, strict=True)) < 1e-5


def test_long_rows_match_peft(tmp_path):
    pretrained = tiny("mistral", sliding_window=300)
    model = Model(copy.deepcopy(pretrained))
    adapter, rows = random_adapter(model.dims, 1), random_rows(4, count=4, longest=700)
    assert rows.lengths.max() > 512
    oracle = with_peft(pretrained, adapter, tmp_path)
    (-plain_logp(oracle, rows).mean()).backward()
    [ours] = gradients(model, [adapter], [rows])
    assert distance(ours.weights, flat(oracle, adapter.shape, "grad")) < 1e-4


def test_folding_an_adapter_beside_the_weights_changes_nothing():
    torch.manual_seed(0)
    linear = torch.nn.Linear(24, 40, bias=False)
    weight, layer = linear.weight.detach().clone(), projection.Folded([linear])

    def roomy(width):
        return projection.with_room(torch.empty(5, 0), width).normal_()

    # Each leaves its factors beside the weights, where the next must not see them.
    for rank, size in [(16, torch.nan), (8, 1), (40, 1), (3, 1), (72, 1)]:
        x, grad = roomy(24).requires_grad_(), roomy(40)
        a, b = ((size * torch.randn(1, rank, side)).requires_grad_() for side in (24, 40))
        ours, plain = (
            (y, *torch.autograd.grad(y, (x, a, b), grad))
            for y in (layer(x, a, b), x @ weight.T + x @ a[0].T @ b[0])
        )
        assert size != 1 or max(map(distance, ours, plain)) < 1e-5
        assert torch.equal(layer.held[40:48, :24], a[0, :8]) == (rank in (8, 40))


def test_rows_in_one_batch_do_not_see_each_other(model, adapter):
    rows = random_rows(0)
    changed = Rows.joined([random_rows(9, count=1), rows.take(range(1, len(rows)))])
    before, after = (Scorer(model, own)([adapter])[0].row_logp for own in (rows, changed))
    np.testing.assert_allclose(after[1:], before[1:], atol=1e-4)
    assert abs(after[0] - before[0]) > 0.1


def test_runs_in_one_batch_keep_their_own_data_rate_and_clipping(model, adapter):
    broken = Adapter(adapter.shape, adapter.weights * torch.nan)
    runs = [
        (adapter, AdamW(clip=0.01), 1e-3),
        (broken, AdamW(), 1e-3),
        (adapter, AdamW(clip=None), 5e-3),
    ]
    together = [Learner(model, start, settings) for start, settings, _ in runs]
    alone = [Learner(model, start, settings) for start, settings, _ in runs]
    rates = [rate for *_, rate in runs]
    for step in range(3):
        batches = [random_rows(10 * step + run) for run in range(3)]
        figures = train_step(model, together, batches, rates)
        assert figures[:, 0].isnan().tolist() == [False, True, False]
        for learner, rows, rate in zip(alone, batches, rates, strict=True):
            train_step(model, [learner], [rows], [rate])
    for run in (0, 2):
        moves = (learner[run].adapter.weights - adapter.weights for learner in (together, alone))
        assert distance(*moves) < 1e-3


def test_a_steering_vector_is_added_after_its_layers():
    pretrained = tiny("gemma2")
    model, rows = Model(copy.deepcopy(pretrained)), random_rows(0)
    steering = random_adapter(model.dims, 1, Steering(first=1, last=2), size=0.5)
    vectors = steering.weights.view(2, -1).clone().requires_grad_()
    for layer, vector in zip(pretrained.model.layers[1:], vectors, strict=True):
        layer.register_forward_hook(lambda _, __, output, vector=vector: output + vector)
    (-plain_logp(pretrained, rows).mean()).backward()
    assert distance(gradients(model, [steering], [rows])[0].weights, vectors.grad.flatten()) < 1e-4


@pytest.mark.parametrize(("rslora", "scale"), [(False, 2), (True, 4)])
def test_the_scale_follows_rslora(model, rslora, scale):
    shape = Lora(rank=4, alpha=8, rslora=rslora, targets=("o",))
    adapter = random_adapter(model.dims, 1, shape)
    stored = unflatten(adapter.weights, shape, model.dims)["o.B"]
    assert torch.equal(model.edits([adapter])["o.B"][0], scale * stored.mT)


def test_an_update_below_the_rounding_of_a_bf16_weight_still_shows():
    pretrained = tiny().to(torch.bfloat16)
    weight = pretrained.model.layers[0].self_attn.o_proj.weight.data
    weight[:] = 0.02
    assert torch.equal(weight + 5e-5, weight)
    model = Model(pretrained)
    shape = Lora(rank=1, alpha=1, targets=("o",))
    adapter = Adapter.fresh(shape, model.dims, 0)
    named = unflatten(adapter.weights, shape, model.dims)
    named["o.A"][:], named["o.B"][:] = 1, 5e-5
    edits = {name: edit[:, 0] for name, edit in model.edits([adapter]).items()}
    x = torch.randn(512, 48, generator=torch.Generator().manual_seed(0)).abs().bfloat16()
    project = partial(model.blocks[0].project, "o")
    change = (project(x, edits).double() - project(x, {}).double()).mean()
    assert float(change) == pytest.approx(5e-5 * float(x.double().sum(1).mean()), rel=0.2)


def test_logits_of_a_bf16_model_are_not_rounded_to_bf16():
    model = Model(tiny().to(torch.bfloat16))
    hidden = 30 * torch.randn(16, 48, generator=torch.Generator().manual_seed(0)).bfloat16()
    exact = hidden.double() @ model.head.double().T
    assert exact.max() > 20
    assert (model.logits(hidden) - exact).abs().max() < 1e-4


def test_a_fresh_adapter_changes_nothing_and_scoring_changes_no_weight(model, adapter):
    before = adapter.weights.clone()
    fresh = Adapter.fresh(adapter.shape, model.dims, 0)
    base, untrained, _ = Scorer(model, random_rows(0))([None, fresh, adapter])
    np.testing.assert_allclose(base.logp, untrained.logp, atol=1e-6)
    assert torch.equal(adapter.weights, before)
