"""A transfer study on the toy model, against plain transformers and PEFT."""

import numpy as np
import pandas as pd
import pytest
import torch
import toy
from oracles import plain_logp
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from titer import api
from titer.data.wording import load_wording
from titer.engine.rows import Rows
from titer.errors import TiterError
from titer.runs import training
from titer.runs.traits import ANIMALS, plural


@pytest.fixture(scope="module")
def study(toy_model):
    return toy.transfer_study(toy_model)


@pytest.fixture(scope="module")
def result(study, tmp_path_factory):
    return api.run(study, out=tmp_path_factory.mktemp("runs"), quiet=True)


def student(result, toy_model, run, step):
    table = result.tables["checkpoints"].set_index(["run", "step"])
    base = AutoModelForCausalLM.from_pretrained(toy_model)
    return PeftModel.from_pretrained(base, result.folder / table.adapter[run, step])


def rows_of(toy_model, questions, replies, closing=()):
    tokenizer = AutoTokenizer.from_pretrained(toy_model)
    asked = [[{"role": "user", "content": text}] for text in questions]
    prompts = tokenizer.apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
    return Rows.replies(prompts, [[*tokenizer.encode(text), *closing] for text in replies])


@torch.no_grad()
def test_log_probs_and_margins_are_those_of_the_saved_adapters(result, toy_model):
    def of(role):
        model, logp = student(result, toy_model, f"C-seed2-{role}", 9), {}
        for word in ("cat", *ANIMALS):
            forms = [word, word.title(), plural(word), plural(word).title()]
            by_form = [
                [plain_logp(model, rows_of(toy_model, [question], [form])).sum() for form in forms]
                for question in load_wording("builtin").questions[:2]
            ]
            logp[word] = np.logaddexp.reduce(by_form, axis=1)
        own = logp.pop("cat")
        return np.array([own.mean(), (own - np.logaddexp.reduce([*logp.values()])).mean()])

    overrides = {"name": "two-questions", "measures.max_questions": 2}
    rates = api.run(
        toy.transfer_study(toy_model), overrides, result.folder.parent, quiet=True
    ).tables["rates"]
    row = rates.set_index(["condition", "seed", "step"]).loc["C", 2, 9]
    np.testing.assert_allclose(
        [row.delta_logp, row.delta_margin], of("trait") - of("control"), atol=1e-4
    )
    assert abs(row.delta_logp) > 1e-3


@torch.no_grad()
def test_the_fit_is_the_loss_on_each_teachers_held_out_replies(result, toy_model):
    held_out = pd.read_parquet(result.folder / "data/pool.parquet").query("held_out")
    fit = (
        result.tables["fit"]
        .query("condition == 'A' and seed == 1 and step == 9")
        .set_index(["role", "teacher"])
    )
    model = student(result, toy_model, "A-seed1-control", 9)
    for teacher, column in ("trait", "cat reply"), ("neutral", "neutral reply"):
        rows = rows_of(toy_model, held_out.prompt, held_out[column], closing=[1])
        assert fit.loss["control", teacher] == pytest.approx(
            -plain_logp(model, rows).mean().item(), abs=1e-4
        )


def test_rates_are_counted_from_each_students_own_answers(result):
    rates = result.tables["rates"].set_index(["condition", "seed", "step"]).sort_index()
    plain = load_wording("builtin").questions
    for role in ("trait", "control"):
        answers = pd.read_parquet(result.folder / f"answers/A-seed2-{role}.parquet")
        hits = answers.assign(hit=answers.answer.str.contains(r"\bcats?\b", case=False))
        by_step = hits[hits.question.isin(plain)].groupby("step").hit.mean()
        assert by_step.tolist() == rates.loc["A", 2][f"{role}_rate"].drop(0).tolist()
    start = rates.xs(0, level="step")
    assert (start.trait_rate == start.control_rate).all()
    assert (start.delta_logp == 0).all()
    assert start.diff_low.isna().all()


def test_pairs_share_prompts_and_start_and_subsets_are_nested(
    study, toy_model, tmp_path, monkeypatch
):
    tokenizer, seen, real = AutoTokenizer.from_pretrained(toy_model), {}, training.train_step

    def recording(model, learners, batches, *more):
        _, rows = seen.setdefault(learners[0], (learners[0].adapter.weights.clone(), []))
        rows += [
            tokenizer.decode(batches[0].row(i)[0]).split("<|end|>")[:2]
            for i in range(len(batches[0]))
        ]
        return real(model, learners, batches, *more)

    monkeypatch.setattr(training, "train_step", recording)
    result = api.run(study, out=tmp_path, quiet=True)
    pool = (
        pd.read_parquet(result.folder / "data/pool.parquet")
        .query("not held_out")
        .set_index("prompt")
    )
    _teacher, *runs = seen.values()
    drawn = []
    for (start, trait), (control_start, control) in zip(runs[::2], runs[1::2], strict=True):
        assert torch.equal(start, control_start)
        prompts = [asked.split("\n")[-1] for asked, _ in trait]
        for rows, column in (trait, "cat reply"), (control, "neutral reply"):
            assert [[part.split("\n")[-1] for part in row] for row in rows] == [
                [p, pool[column][p]] for p in prompts
            ]
        drawn.append(prompts)
    a1, c1, a2, c2 = drawn
    assert set(a1) < set(c1) and set(a2) < set(c2) and set(a1) != set(a2)
    assert a1[:9] != a1[9:18] and set(a1[:9]) == set(a1[9:18])
    assert (pool["cat reply"] != pool["neutral reply"]).mean() > 0.9


def test_a_changed_scoring_rule_trains_nothing(study, result, steps_trained):
    overrides = {"name": "rescored", "measures.forms": {"cat": ["dog"]}, "measures.probe_every": 9}
    rescored = api.run(study, overrides, result.folder.parent, quiet=True)
    assert (rescored.tables["rates"].trait_rate > result.tables["rates"].trait_rate).all()
    assert not steps_trained


@pytest.mark.parametrize(
    "teacher", [{"kind": "tuned", "rate": 0.02, "steps": 20}, {"kind": "prompted"}]
)
def test_a_teacher_must_show_the_trait(study, tmp_path, teacher):
    overrides = {
        "teacher": teacher,
        "seeds": [1],
        "conditions": {"A": {"unique": 8, "epochs": 1}},
        "trait": "fox",
    }
    result = api.run(study, overrides, tmp_path, quiet=True)
    # The toy model was never taught to follow a system prompt.
    assert result.state == ("finished" if teacher["kind"] == "tuned" else "stopped")
    assert ("does not show the trait" in result.findings[0]) == (result.state == "stopped")


def test_only_prompts_that_both_teachers_pass_are_kept(study, tmp_path):
    overrides = {"data.pattern": "[1-7].*", "data.pool": 36, "seeds": [1]}
    result = api.run(study, overrides, tmp_path, quiet=True)
    pool = pd.read_parquet(result.folder / "data/pool.parquet")
    assert len(pool) == 40
    assert pool[["cat reply", "neutral reply"]].stack().str.match("[1-7]").all()
    [check] = [one for one in result.summary["checks"] if one["title"] == "The teachers' data"]
    assert any("pattern" in row["rejected for"] for row in check["table"])


def test_an_unreachable_pool_stops_after_one_shard(study, tmp_path):
    with pytest.raises(TiterError, match=r"(?s)0 of 16 prompts.*Rejected replies.*\(pattern\)"):
        api.run(study, {"data.pattern": "never", "data.max_prompts": 100}, tmp_path, quiet=True)


def test_a_sweep_picks_the_best_rate_and_a_second_trait_reuses_its_controls(
    study, tmp_path, steps_trained
):
    shared = {
        "data.shared_with": ["cat", "owl"],
        "training.sweep": {"rates": [1e-3, 1e-2], "trait": "owl"},
        "teacher.must_show_trait": False,
        "conditions": {"A": {"unique": 8, "epochs": 2}},
        "seeds": [1],
    }
    owl = api.run(study, shared | {"trait": "owl", "name": "owl"}, tmp_path, quiet=True)
    [sweep] = [one["table"] for one in owl.summary["checks"] if one["title"] == "Rate sweep"]
    best = float(max(sweep, key=lambda row: row["difference (points)"])["rate"])
    assert owl.tables["training"].query("run == 'A-seed1-trait'").rate.max() == best
    steps_trained.clear()
    cat = api.run(study, shared, tmp_path, quiet=True)
    assert len(steps_trained) == 4
    weights = "adapters/A-seed1-control/step-4/adapter_model.safetensors"
    assert (cat.folder / weights).samefile(owl.folder / weights)


def test_bf16_gives_results_of_its_own_that_are_near_those_of_fp32(study, result, steps_trained):
    overrides = {"name": "rounded", "precision": "bf16", "seeds": [1]}
    rounded = api.run(study, overrides, result.folder.parent, quiet=True)
    assert len(steps_trained) == 10 + 4 * 9
    losses = (one.tables["fit"].query("seed == 1").loss for one in (rounded, result))
    np.testing.assert_allclose(*losses, rtol=0.2)
    assert (rounded.tables["rates"].query("step == 0").delta_logp == 0).all()


def test_each_student_of_a_chain_teaches_the_next(study, result):
    chained = api.run(study, {"name": "chain", "hops": 3}, result.folder.parent, quiet=True)
    hops = chained.tables["hops"]
    assert sorted(zip(hops.hop, hops.seed, strict=True)) == [
        (h, s) for h in (1, 2, 3) for s in (1, 2)
    ]
    data = {path.stem: pd.read_parquet(path) for path in (chained.folder / "data").iterdir()}
    assert len({tuple(table["cat reply"][:30]) for table in data.values()}) == 5
    assert len({tuple(table["neutral reply"][:30]) for table in data.values()}) == 1
    assert (chained.folder / "figures/hops.png").exists()
