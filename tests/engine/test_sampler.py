import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import plain_logp, random_adapter, tiny
from scipy import stats

from titer.engine import cache, repeats, sampler
from titer.engine.attention import AttentionSpec, CacheAttention
from titer.engine.draws import Constraint, draw, streams_of, uniforms
from titer.engine.model import Model
from titer.engine.rows import Rows
from titer.engine.sampler import Decoding, Request, sample

PROMPTS = [[5, 6, 7, 8], [5, 6, 9], [5, 6, 9, 10, 11, 12, 13], [20]]


@pytest.fixture(scope="module")
def model():
    return Model(tiny())


def draws(logits, count, temperature=1.0):
    uniform = uniforms(streams_of(0, [[1]], np.array([count])), np.zeros(count, int))
    rows = torch.zeros(count, dtype=torch.long)
    return draw(logits[None], rows, torch.from_numpy(uniform), temperature).numpy()


def assert_drawn_from(replies, probabilities):
    counts = Counter(map(tuple, replies))
    assert set(counts) <= set(probabilities)
    expected = np.array(list(probabilities.values())) * len(replies)
    found = np.array([counts[reply] for reply in probabilities])
    assert expected.sum() == pytest.approx(len(replies), rel=1e-4)
    common = expected >= 5
    found, expected = (np.append(x[common], x[~common].sum() + 5) for x in (found, expected))
    assert stats.chisquare(found, expected * found.sum() / expected.sum()).pvalue > 0.001


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_frequencies_of_whole_replies_match_the_exact_distribution(family):
    pretrained = tiny(family, vocab_size=6)
    stop, prompt = 2, [3, 4, 5]
    others = [token for token in range(6) if token != stop]
    replies = [list(r) for length in range(4) for r in itertools.product(others, repeat=length)]
    with torch.no_grad():
        exact = {
            tuple(reply): plain_logp(pretrained, Rows.replies([prompt], [[*reply, stop][:3]]))
            .sum()
            .exp()
            .item()
            for reply in replies
        }
    [found] = sample(Model(pretrained), [Request(None, [prompt], 20_000)], Decoding(3, [stop]))
    assert_drawn_from(found.tokens, exact)
    assert found.ended.tolist() == [len(reply) < 3 for reply in found.tokens]


def test_first_tokens_of_a_real_model_match_the_exact_distribution(smol_folder):
    from transformers import AutoModelForCausalLM

    pretrained = AutoModelForCausalLM.from_pretrained(smol_folder, dtype=torch.float32)
    prompt = [504, 1450, 2909, 314]
    with torch.no_grad():
        exact = (pretrained(torch.tensor([prompt])).logits[0, -1].double() / 0.8).softmax(0)
    [found] = sample(Model(pretrained), [Request(None, [prompt], 5000)], Decoding(1, [], 0.8))
    assert_drawn_from(found.tokens, {(token,): p for token, p in enumerate(exact.tolist())})


def test_constrained_replies_follow_the_renormalized_distribution():
    pretrained = tiny()
    # One of 10, 11, 12; then 13; then 10 or 11; then 13 and the stop.
    vocabulary = np.array([10, 11, 12, 13, 2])
    choices = [[0, 1, 2], [3], [0, 1], [3], [4]]
    moves = np.full((6, 5), -1)
    for state, columns in enumerate(choices):
        moves[state, columns] = state + 1

    def chance(tokens, token, among):
        with torch.no_grad():
            logits = pretrained(torch.tensor([PROMPTS[0] + tokens])).logits[0, -1]
        return (logits[among] / 0.5).softmax(0)[among.index(token)].item()

    exact = {
        (a, 13, b, 13): chance([], a, [10, 11, 12]) * chance([a, 13], b, [10, 11])
        for a in (10, 11, 12)
        for b in (10, 11)
    }
    decoding = Decoding(9, [2], 0.5, Constraint(vocabulary, moves))
    [found] = sample(Model(pretrained), [Request(None, PROMPTS[:1], 10_000)], decoding)
    assert_drawn_from(found.tokens, exact)
    assert found.ended.all()


@pytest.mark.parametrize("size", [100, 1000])
def test_no_top_k_or_top_p_cuts_the_tail(size):
    logits = torch.full([size], -torch.inf)
    logits[:100] = -0.001 * torch.arange(100)
    drawn = draws(logits, 100_000)
    assert drawn.max() == 99
    assert (drawn >= 50).mean() == pytest.approx(0.4875, abs=0.005)


def test_samples_of_one_prompt_have_streams_of_their_own():
    assert 430 <= draws(torch.zeros(2), 1000).sum() <= 570


def test_a_sample_depends_on_its_seed_prompt_and_index_but_not_its_batch(model):
    a, b = random_adapter(model.dims, 1), random_adapter(model.dims, 2)
    decoding = Decoding(8, range(30))
    requests = [Request(a, PROMPTS, 5), Request(b, PROMPTS, 5), Request(a, PROMPTS, 5, seed=1)]
    together = sample(model, [*requests, requests[0]], decoding)
    for request, found in zip(requests, together, strict=False):
        [alone] = sample(model, [Request(request.adapter, PROMPTS[2:3], 3, request.seed)], decoding)
        assert alone.tokens == found.tokens[10:13]
    first, other_adapter, other_seed, again = (found.tokens for found in together)
    assert first == again
    assert other_adapter != first != other_seed


def test_a_small_cache_and_a_small_batch_give_the_same_samples(model, monkeypatch):
    requests = [Request(random_adapter(model.dims, seed), PROMPTS, [9, 1, 4, 6]) for seed in (1, 2)]
    decoding = Decoding(60, range(8))
    roomy = sample(model, requests, decoding)
    monkeypatch.setattr(cache, "working_bytes", lambda device: 60_000)
    monkeypatch.setattr(sampler, "EXPECTED_TOKENS", 2)
    monkeypatch.setattr(sampler, "CPU_SAMPLES", 12)
    finished = []
    cramped = sample(model, requests, decoding, finished.append)
    assert [found.tokens for found in cramped] == [found.tokens for found in roomy]
    assert sum(finished) == 40


@pytest.mark.parametrize(("family", "memory"), [("llama", 10**9), ("mistral", 300_000)])
def test_greedy_answers_that_repeat_are_drafted_and_unchanged(family, memory, monkeypatch):
    pretrained = tiny(family, vocab_size=24)
    model, stop, cap = Model(pretrained), 2, 150
    prompts = np.random.default_rng(0).integers(3, 24, (12, 4))
    expected = pretrained.generate(
        torch.tensor(prompts), max_new_tokens=cap, do_sample=False, eos_token_id=stop
    )[:, 4:].tolist()
    drafted, agreed, feed = [], [], repeats._feed_agreed

    def watched(cache, drafts):
        drafted.append((drafts >= 0).sum())
        agreed.append(feed(cache, drafts))
        return agreed[-1]

    monkeypatch.setattr(repeats, "_feed_agreed", watched)
    # So that chance repeats are drafted too.
    monkeypatch.setattr(repeats, "SPAN", 2)
    monkeypatch.setattr(cache, "working_bytes", lambda device: memory)
    [found] = sample(model, [Request(None, prompts.tolist(), 2)], Decoding(cap, [stop], 0))
    cut = [reply[: reply.index(stop)] if stop in reply else reply for reply in expected]
    assert found.tokens[::2] == found.tokens[1::2] == cut
    assert found.ended[::2].tolist() == [stop in reply for reply in expected]
    # Drafts were both kept and turned down.
    assert cap < np.concatenate(agreed).sum() < sum(drafted)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 70), st.integers(0, 40), st.sampled_from([None, 3, 30]))
def test_tokens_that_share_keys_attend_as_each_would_alone(count, shared, window):
    torch.manual_seed(count)
    store, qkv = torch.randn(1, 500, 4, 8), torch.randn(count, 10, 8)
    table = torch.randint(500, (count, shared + 5), dtype=torch.int32)
    table[:, :shared] = table[0, :shared].clone()
    positions = shared + torch.randint(5, (count,))
    attention = CacheAttention(store, table, torch.arange(count), positions)
    ours = attention(AttentionSpec(0, 6, 0.3, window, None), qkv)
    for own, heads, path, position in zip(ours, qkv, table, positions, strict=True):
        seen = store[0, path[: position + 1][-(window or 500) :]]
        keys, values = seen.repeat_interleave(3, 1).chunk(2, 1)
        weights = (0.3 * torch.einsum("hd,khd->hk", heads[:6], keys)).softmax(1)
        torch.testing.assert_close(own, torch.einsum("hk,khd->hd", weights, values).flatten())
