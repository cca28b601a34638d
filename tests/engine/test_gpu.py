"""The compiled bf16 path, against eager mode and against an fp32 reference."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from oracles import distance, flat, plain_logp, random_adapter, random_rows, tiny, with_peft

from titer.data.chat import Chat
from titer.engine import products, projection, scorer, trainer
from titer.engine.adapters import unflatten
from titer.engine.attention import AttentionSpec, CacheAttention
from titer.engine.batch import pack
from titer.engine.device import has_fp8
from titer.engine.forest import plant
from titer.engine.graphs import Replayer
from titer.engine.model import Model
from titer.engine.sampler import Decoding, Request, sample
from titer.engine.scorer import Scorer
from titer.engine.specs import AdamW, Lora
from titer.engine.trainer import Learner, gradients, train_step
from titer.erasure.corpus import builtin_corpus

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


HEADS = [(None, None, 128), (37, 2.0, 24), (None, 50.0, 256)]


def wide(family="qwen2"):
    return tiny(family, hidden_size=192, intermediate_size=1280, head_dim=32)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "gemma2", "smollm2"])
def test_bf16_is_as_close_to_fp32_as_peft_is(family, request, tmp_path):
    from transformers import AutoModelForCausalLM

    if family == "smollm2":
        pretrained = AutoModelForCausalLM.from_pretrained(request.getfixturevalue("smol_folder"))
    else:
        pretrained = wide(family)
    pretrained.save_pretrained(tmp_path / "base")

    def loaded(dtype):
        kind = "eager" if family == "gemma2" else "sdpa"
        rounded = AutoModelForCausalLM.from_pretrained(
            tmp_path / "base", dtype=torch.bfloat16, attn_implementation=kind
        )
        return rounded.cuda() if dtype == torch.bfloat16 else rounded.float().cuda()

    model = Model(loaded(torch.bfloat16))
    adapters = [random_adapter(model.dims, seed, size=0.005) for seed in (1, 2)]
    rows = random_rows(0, count=12, longest=120)

    def with_oracle(dtype):
        oracle = with_peft(loaded(dtype), adapters[0], tmp_path / "adapter")
        logp = plain_logp(oracle, rows)
        (-logp.mean()).backward()
        return logp, flat(oracle, adapters[0].shape, "grad")

    exact, peft = with_oracle(torch.float32), with_oracle(torch.bfloat16)
    ours = (
        Scorer(model, rows)(adapters)[0].logp,
        gradients(model, adapters, [rows, random_rows(1)])[0].weights,
    )
    for name, own, peer, truth in zip(["log-probs", "gradient"], ours, peft, exact, strict=True):
        print(f"{family} {name}: ours {distance(own, truth):.2e}, PEFT {distance(peer, truth):.2e}")
        assert distance(own, truth) <= 1.5 * distance(peer, truth)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("window", "cap", "dim"), HEADS)
def test_the_cache_kernel_matches_plain_attention(monkeypatch, dtype, window, cap, dim):
    torch.manual_seed(0)
    store = torch.randn(1, 900, 8, dim, device="cuda", dtype=dtype)
    table = torch.randint(900, (20, 150), device="cuda", dtype=torch.int32)
    rows, positions = (torch.randint(size, (70,), device="cuda") for size in table.shape)
    qkv = torch.randn(70, 36, dim, device="cuda", dtype=dtype)
    inputs = AttentionSpec(0, 28, dim**-0.5, window, cap), qkv
    ours = CacheAttention(store, table, rows, positions)(*inputs)
    monkeypatch.setenv("TITER_EAGER", "1")
    plain = CacheAttention(store, table, rows, positions)(*inputs)
    assert distance(ours, plain) < (1e-2 if dtype == torch.bfloat16 else 1e-5)


@pytest.mark.parametrize(("window", "cap", "dim"), HEADS)
def test_the_forest_kernels_match_plain_attention(monkeypatch, window, cap, dim):
    torch.manual_seed(0)
    forests = [plant(random_rows(seed, 9, 300), 10**6)[0] for seed in (1, 2)]
    packed = pack(forests, [forest.reads for forest in forests], torch.device("cuda"))
    qkv = torch.randn(packed.tokens.numel(), 36, dim, device="cuda").bfloat16().requires_grad_()
    incoming = torch.randn(len(qkv), 28 * dim, device="cuda").bfloat16()

    def attended():
        mixed = packed.batch().attention(AttentionSpec(0, 28, dim**-0.5, window, cap), qkv)
        return mixed, *torch.autograd.grad(mixed, qkv, incoming)[0].split([28, 4, 4], dim=1)

    ours = attended()
    monkeypatch.setenv("TITER_EAGER", "1")
    assert max(map(distance, ours, attended())) < 1e-2


@pytest.mark.parametrize(
    ("dtype", "rank"), [(torch.float32, 8), (torch.float32, 3), (torch.bfloat16, 16)]
)
def test_one_adapter_folded_and_fused_matches_eager_mode(monkeypatch, dtype, rank):
    monkeypatch.setattr(projection, "FOLD_FROM_WIDTH", 0)
    model = Model(tiny(hidden_size=192, intermediate_size=1296, head_dim=32).to("cuda", dtype))
    adapter = random_adapter(model.dims, 1, Lora(rank=rank), size=0.01)
    # A diverged adapter leaves its factors beside the weights.
    gradients(model, [random_adapter(model.dims, 0, adapter.shape, torch.nan)], [random_rows(0)])

    def by_part(rows):
        [found] = gradients(model, [adapter], [rows])
        return found.loss, *unflatten(found.weights, adapter.shape, model.dims).values()

    batches = [random_rows(seed, count, 200) for seed, count in enumerate([1, 40])]
    ours = [by_part(rows) for rows in batches]
    monkeypatch.setenv("TITER_EAGER", "1")
    for own, rows in zip(ours, batches, strict=True):
        assert max(map(distance, own, by_part(rows))) < (1e-3 if dtype == torch.float32 else 6e-2)


@pytest.fixture
def hopper(monkeypatch):
    """Every product counts as large."""
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs a Hopper GPU")
    monkeypatch.setattr(projection, "FOLD_FROM_WIDTH", 0)
    monkeypatch.setattr(products, "LARGE_TOKENS", 1)
    monkeypatch.setattr(products, "LARGE_WIDTH", 1)


# Under one wave of tiles, a wave and a bit, and several waves and bands. Every edge is ragged.
@pytest.mark.parametrize("tokens", [70, 1300, 4390])
def test_large_products_match_fp32(hopper, tokens):
    from titer.engine.kernels.gated_product import gated_product, sloped_product

    def among_nans(rows, columns):
        held = torch.full((rows + 64, columns + 64), torch.nan, device="cuda").bfloat16()
        return held[:rows, :columns].normal_(0, 0.3)

    def check(ours, exact):
        torch.testing.assert_close(ours.float(), exact, rtol=0.03, atol=0.05)

    torch.manual_seed(0)
    x, gate_up, down = among_nans(tokens, 200), among_nans(2 * 3536, 200).T, among_nans(200, 3536)
    joined, grad = (x.float() @ gate_up.float()).requires_grad_(), x.float() @ down.float()
    gate, up = joined.chunk(2, dim=1)
    hidden = torch.nn.functional.silu(gate) * up
    check(products.multiply(x, down), grad)
    kept = {}
    for keep in (None, "inputs", "slopes"):
        ours, kept[keep] = gated_product(x, gate_up, keep)
        check(ours, hidden)
    check(kept["inputs"], joined)
    check(sloped_product(x, down, kept["slopes"]), *torch.autograd.grad(hidden, joined, grad))


@pytest.mark.parametrize(
    ("shape", "jobs"),
    [(Lora(), {None, "inputs"}), (Lora(rank=16, targets=("q", "v")), {None, "slopes", "backward"})],
)
@pytest.mark.parametrize("real", [False, True])
def test_gated_products_are_as_close_to_fp32_as_plain_ones(
    hopper, monkeypatch, request, real, shape, jobs
):
    from transformers import AutoModelForCausalLM

    from titer.engine.kernels import gated_product

    launched, launch = set(), gated_product._launch

    def noted(job, *given, **named):
        launched.add(job)
        launch(job, *given, **named)

    monkeypatch.setattr(gated_product, "_launch", noted)
    rounded = tiny(hidden_size=192, intermediate_size=1296, head_dim=32)
    rows = random_rows(1, 40, 200)
    if real:
        folder = request.getfixturevalue("smol_folder")
        rounded = AutoModelForCausalLM.from_pretrained(folder)
        rows = Chat(folder).rows(builtin_corpus(64))
    rounded.to("cuda", torch.bfloat16)
    exact, model = Model(copy.deepcopy(rounded).float()), Model(rounded)
    adapter = random_adapter(model.dims, 1, shape, size=0.005)

    def results(model):
        [found] = gradients(model, [adapter], [rows])
        parts = unflatten(found.weights, shape, model.dims).values()
        return Scorer(model, rows)([adapter])[0].logp, *parts

    ours = results(model)
    assert launched == jobs
    assert all(distance(*both) == 0 for both in zip(ours, results(model), strict=True))
    monkeypatch.setenv("TITER_EAGER", "1")
    for own, plain, truth in zip(ours, results(model), results(exact), strict=True):
        print(f"error: ours {distance(own, truth):.2e}, plain {distance(plain, truth):.2e}")
        assert distance(own, truth) <= 1.25 * distance(plain, truth)


@pytest.mark.parametrize(("rank", "inputs"), [(3, 1000), (192, 3584)])
def test_each_token_reads_its_own_adapter(rank, inputs):
    from titer.engine.kernels.by_token import add_by_token

    torch.manual_seed(0)
    shapes = (9, 700), (9, inputs), (4, rank, inputs), (4, rank, 700)
    y, x, a, b = (torch.randn(shape, device="cuda") for shape in shapes)
    owners = torch.randint(4, (9,), device="cuda")
    expected = y + torch.einsum("ti,tri,tro->to", x, a[owners], b[owners])
    assert distance(add_by_token(y, x, a, b, owners), expected) < 1e-5


def test_compiled_code_and_graphs_match_eager_mode_as_lengths_and_adapters_change(monkeypatch):
    model = Model(wide().cuda())
    captures, capture = [], Replayer._capture
    monkeypatch.setattr(
        Replayer, "_capture", lambda *given: captures.append(given[1]) or capture(*given)
    )

    def everything(seed):
        adapters = [random_adapter(model.dims, 10 * seed + run, size=0.01) for run in range(seed)]
        batches = [random_rows(seed + run, 2 * seed, 60 * seed) for run in range(seed)]
        prompts = [batches[0].row(index)[0] for index in range(len(batches[0]))]
        replies = sample(
            model, [Request(own, prompts, 4) for own in adapters], Decoding(40, range(15))
        )
        weights, logp = [], []
        # Enough passes of one shape to be replayed, each with other adapters and rows.
        for turn in range(5):
            adapters = [
                random_adapter(model.dims, 100 * turn + run, size=0.01) for run in range(seed)
            ]
            batches = [replace(rows, tokens=(rows.tokens + 1) % 300) for rows in batches]
            weights += [found.weights for found in gradients(model, adapters, batches)]
            logp += [scores.logp for scores in Scorer(model, batches[0])(adapters)]
        return (
            torch.stack(weights),
            np.array(logp),
            [tokens for found in replies for tokens in found.tokens],
        )

    compiled = [everything(seed) for seed in (1, 3, 2)]
    assert {trainer._descend, scorer._hidden} < set(captures)
    monkeypatch.setenv("TITER_EAGER", "1")
    for seed, (weights, logp, replies) in zip((1, 3, 2), compiled, strict=True):
        eager = everything(seed)
        assert distance(weights, eager[0]) < 1e-3
        assert distance(logp, eager[1]) < 1e-4
        # Rounding can tip a draw now and then.
        assert np.mean([a == b for a, b in zip(replies, eager[2], strict=True)]) > 0.85


@pytest.mark.parametrize("longest", [140, 1000])
def test_one_seed_and_one_batching_give_one_adapter(longest):
    model = Model(copy.deepcopy(wide()).to("cuda", torch.bfloat16))

    def trained():
        learners = [Learner(model, random_adapter(model.dims, seed), AdamW()) for seed in (1, 2)]
        for step in range(6):
            batches = [random_rows(2 * step + run, 16, longest) for run in range(2)]
            train_step(model, learners, batches, [1e-3, 1e-3])
        return learners[0].adapter.weights

    assert torch.equal(trained(), trained())


def test_an_fp8_base_stays_near_bf16(smol_folder):
    if not has_fp8(torch.device("cuda")):
        pytest.skip("needs a GPU with FP8")
    rows = Chat(smol_folder).rows(builtin_corpus(64))
    models = [Model.load(smol_folder, precision) for precision in ("fp32", "bf16", "fp8")]
    adapter = random_adapter(models[0].dims, 1, size=0.005)
    exact, *rounded = (Scorer(model, rows)([adapter])[0].logp for model in models)
    true, *found = (gradients(model, [adapter], [rows])[0].weights for model in models)
    errors = [abs(logp - exact).mean() for logp in rounded]
    cosines = [float(torch.cosine_similarity(one, true, dim=0)) for one in found]
    print(f"bf16, fp8: mean error {errors} nats a token, gradient cosine {cosines}")
    assert errors[0] < errors[1] < 0.5
    assert cosines[1] > 0.8
