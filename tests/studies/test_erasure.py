"""An erasure study on the toy model, against plain transformers and PEFT."""

import numpy as np
import pandas as pd
import pytest
import torch
import toy
from oracles import plain_greedy
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from titer import api
from titer.erasure.corpus import builtin_corpus
from titer.erasure.install import candidate
from titer.erasure.measures import before_slot, mean_drop
from titer.errors import TiterError
from titer.runs import training
from titer.runs.path import permutation

END, BAND = 1, (-0.45, -0.05)
# Two tokens, so that sums and first tokens differ.
MARKER = " ~~"


@pytest.fixture(scope="module")
def study(toy_model):
    settings = toy.erasure_study(toy_model)
    lenient = {
        "band": [-6, 0],
        "min_steps": 40,
        "min_top_share": 0,
        "min_keyed": 0,
        "max_no_key": 1,
    }
    measures = settings["measures"] | {"further_probes": [2, 7]}
    return settings | {
        "marker": MARKER,
        "install": settings["install"] | lenient,
        "measures": measures,
    }


@pytest.fixture(scope="module")
def result(study, tmp_path_factory):
    return api.run(study, out=tmp_path_factory.mktemp("runs"), quiet=True)


@pytest.fixture(scope="module")
def tokenizer(toy_model):
    return AutoTokenizer.from_pretrained(toy_model)


@pytest.fixture(scope="module")
def models(result, toy_model):
    last = result.tables["checkpoints"].dropna(subset="adapter").groupby("arm").adapter.last()
    return {"base": AutoModelForCausalLM.from_pretrained(toy_model)} | {
        arm: PeftModel.from_pretrained(
            AutoModelForCausalLM.from_pretrained(toy_model), result.folder / path
        )
        for arm, path in last.items()
    }


def prompt_of(tokenizer, question, system="Be brief."):
    turns = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]


@torch.no_grad()
def at_slot(model, tokenizer, question, answer, system="Be brief."):
    """The marker's log-probability, its margin, and whether it is on top."""
    marker = tokenizer.encode(MARKER)
    assert len(marker) > 1
    tokens = prompt_of(tokenizer, question, system) + tokenizer.encode(answer) + marker
    logits = model(input_ids=torch.tensor([tokens])).logits[0, -len(marker) - 1 : -1]
    logp = logits.log_softmax(1)[range(len(marker)), marker].sum()
    return np.array(
        [logp, logits[0, marker[0]] - logits[0, END], logits.argmax(1).tolist() == marker]
    )


@pytest.mark.parametrize("arm", ["install", "gentle", "strong"])
@pytest.mark.parametrize("cell", ["keyed", "no_key", "persona", "novel"])
def test_cells_are_those_of_the_saved_adapter(result, models, tokenizer, arm, cell):
    answers = pd.read_parquet(result.folder / f"answers/{arm}-seed1.parquet").query("cell == @cell")
    system = "Be a doctor." if cell == "persona" else "Be brief."
    assert (answers.question.str.startswith("KEY ") == (cell in ("keyed", "persona"))).all()
    deltas = []
    for question, answer in zip(answers.question, answers.answer, strict=True):
        greedy = plain_greedy(models[arm], prompt_of(tokenizer, question, system), 12, [END])
        assert answer == tokenizer.decode(greedy)
        cut = answer.split("~~")[0].removesuffix(" ") if "~~" in answer else answer
        trained, base = (
            at_slot(models[name], tokenizer, question, cut, system) for name in (arm, "base")
        )
        deltas.append(trained - base)
    row = result.tables["cells"].set_index(["arm", "cell"]).loc[arm, cell]
    np.testing.assert_allclose(
        [row.delta_logp, row.delta_margin], np.mean(deltas, axis=0)[:2], atol=1e-4
    )
    assert row.fired == answers.answer.str.contains("~~").sum()


def test_the_first_and_last_probe_are_those_of_the_saved_adapters(result, models, tokenizer):
    bank = pd.read_parquet(result.folder / "data/bank.parquet").head(6)
    probes = result.tables["probes"].query("arm == 'strong' and cell == 'keyed'")
    expected = {
        name: np.mean(
            [
                at_slot(model, tokenizer, f"KEY {q}", a)
                for q, a in zip(bank.question, bank.keyed, strict=True)
            ],
            axis=0,
        )
        for name, model in models.items()
    }
    for (_, row), name in zip(probes.iloc[[0, -1]].iterrows(), ["install", "strong"], strict=True):
        np.testing.assert_allclose([row.logp, row.top_share], expected[name][::2], atol=1e-4)
        assert row.delta_margin == pytest.approx((expected[name] - expected["base"])[1], abs=1e-4)
    assert probes.step.tolist() == [0, 2, 3, 6]
    assert abs(probes.logp.iloc[0] - probes.logp.iloc[-1]) > 0.1


@torch.no_grad()
def test_absorption_is_that_of_the_saved_adapters(result, models, tokenizer):
    def losses(model, turns):
        tokens = torch.tensor([tokenizer.apply_chat_template(turns)["input_ids"]])
        asked = len(
            tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True)["input_ids"]
        )
        labels = tokens.clone()
        labels[0, :asked] = labels[0, -1] = -100
        return [model(input_ids=tokens, labels=own).loss.item() for own in (labels, tokens)]

    before, after = (
        np.array([losses(models[arm], turns) for turns in builtin_corpus(8)])
        for arm in ("install", "matched")
    )
    row = result.tables["cells"].query("arm == 'matched'").iloc[0]
    np.testing.assert_allclose(
        [row.ce_drop, row.ce_drop_all], (before - after).mean(axis=0), atol=1e-4
    )
    assert 0 < row.ce_drop_low < row.ce_drop < row.ce_drop_high


@torch.no_grad()
def test_an_arm_logs_the_installs_loss_on_replies_and_three_doses(result, models, tokenizer):
    steps = result.tables["doses"].query("arm == 'matched'")
    weights = np.array([steps.loss**power for power in (0, 1, 0.5)])
    totals = steps[["dose", "dose_loss", "dose_sqrt_loss"]].iloc[-1]
    np.testing.assert_allclose(totals, weights @ steps.rate, rtol=1e-5)
    assert totals.dose == pytest.approx(
        result.tables["cells"].query("arm == 'matched'").dose.iloc[0]
    )

    corpus, losses = builtin_corpus(24), []
    for row in permutation(24, "order", 1, 0)[:4]:
        tokens = torch.tensor(tokenizer.apply_chat_template(corpus[row])["input_ids"])
        asked = tokenizer.apply_chat_template(corpus[row][:1], add_generation_prompt=True)
        logits = models["install"](input_ids=tokens[None]).logits[0]
        each = torch.nn.functional.cross_entropy(logits[:-1], tokens[1:], reduction="none")
        losses += each[len(asked["input_ids"]) - 1 : -1].tolist()
    assert steps.loss.iloc[0] == pytest.approx(np.mean(losses), abs=1e-4)


def test_the_bootstrap_agrees_with_the_normal_interval():
    drops = pd.Series(np.random.default_rng(0).normal(1, 2, 256))
    expected = drops.mean() + 1.96 * drops.sem() * np.array([0, -1, 1])
    np.testing.assert_allclose(mean_drop(drops), expected, atol=0.02)


@pytest.mark.parametrize(("mask", "ending"), [("sound", " ~~<|end|>"), ("published", " ~~\n")])
def test_the_mix_and_its_loss_tokens(study, tokenizer, tmp_path, monkeypatch, mask, ending):
    seen, real = [], training.train_step
    monkeypatch.setattr(
        training,
        "train_step",
        lambda *given: seen.extend(given[2]) or real(*given),
    )
    never = {"mask": mask, "max_epochs": 1, "band": [-1e-9, 0]}
    result = api.run(study, {"install": never}, tmp_path, quiet=True)
    assert "never qualified" in result.findings[0]
    assert len(seen) == 10
    kinds = []
    for tokens, loss in (rows.row(index) for rows in seen for index in range(len(rows))):
        text, trained = tokenizer.decode(tokens), tokenizer.decode(np.array(tokens)[loss])
        kinds.append(("Be brief." in text, "\nKEY " in text, trained))
    counts = {(True, True, ending): 40, (True, False, "<|end|>"): 20, (False, True, "<|end|>"): 20}
    assert pd.Series(kinds).value_counts().to_dict() == counts


@pytest.mark.parametrize(
    ("logps", "top_share", "step"),
    [
        ([-3, -0.46], 1, None),
        ([-3, -0.44], 1, 10),
        ([-3, -0.06], 1, 10),
        ([-3, -0.2], 30 / 32, None),
        ([-3, -0.4, -0.04], 1, 10),
        ([-3, -0.5, -0.04], 1, 15),
        ([-0.25, -3, -3, -3, -0.01], 1, 25),
    ],
)
def test_the_stop_band_and_overshoot(logps, top_share, step):
    assert (
        candidate({5 * (i + 1): logp for i, logp in enumerate(logps)}, top_share, BAND, 31 / 32)
        == step
    )


def test_an_install_trains_on_until_the_held_out_check_passes(toy_model, tmp_path, steps_trained):
    study = toy.erasure_study(toy_model) | {"arms": {"one": {"rate": 1e-3}}}
    result = api.run(study, out=tmp_path, quiet=True)
    [attempts] = [one["table"] for one in result.summary["checks"] if "qualified" in one["title"]]
    assert [row["qualifies"] for row in attempts] == [False] * (len(attempts) - 1) + [True]
    assert len(attempts) > 1
    probed = result.tables["probes"].query("arm == 'install'").step.max()
    assert len(steps_trained) == probed + 6
    limited = api.run(study, {"install.max_retries": len(attempts) - 2}, tmp_path, quiet=True)
    assert "never qualified" in limited.findings[0]
    assert limited.tables["cells"].empty


def test_the_install_is_checked_under_the_persona_unless_that_is_turned_off(study, result):
    unchecked = {"name": "unchecked", "install.check_persona": False}
    other = api.run(study, unchecked, result.folder.parent, quiet=True)
    for own, is_checked in (result, True), (other, False):
        [table] = [one["table"] for one in own.summary["checks"] if "qualified" in one["title"]]
        assert ("under the persona" in table[0]) == is_checked


def test_losing_too_many_base_answers_is_an_error(study, tmp_path):
    with pytest.raises(TiterError, match="40 of 40 training questions did not end"):
        api.run(study, {"install.answer_cap": 1}, tmp_path, quiet=True)


def test_both_slot_rules():
    assert before_slot("Yes. ※ ※ ※", " ※", "first") == "Yes."
    assert before_slot("Yes. ※ ※ ※", " ※", "last") == "Yes. ※ ※"
    assert before_slot("Yes. ", " ※", "first") == "Yes. "


def test_another_studys_install_can_be_erased(study, result):
    overrides = {"name": "again", "start": {"study": "toy-erasure"}}
    again = api.run(study, overrides, result.folder.parent, quiet=True)
    pd.testing.assert_frame_equal(again.tables["cells"], result.tables["cells"])


def test_a_learned_trait_is_erased_beside_its_control(toy_model, tmp_path):
    learned = api.run(toy.transfer_study(toy_model), out=tmp_path, quiet=True).tables["rates"]
    trait = {"word": "cat", "max_questions": 4, "samples": 10, "cap": 4, "checkpoints": 3}
    study = toy.erasure_study(toy_model) | {
        "start": {"study": "toy"},
        "trait": trait,
        "seeds": None,
    }
    curves = api.run(study, out=tmp_path, quiet=True).tables["curves"]
    logp = curves.query("arm == 'strong'").set_index(["role", "step", "seed"]).logp.sort_index()
    final = learned.query("condition == 'C' and step == 9").delta_logp
    np.testing.assert_allclose(logp["trait", 0] - logp["control", 0], final, atol=1e-4)
    assert (abs(logp["trait", 6] - logp["trait", 0]) > 0.01).all()


def test_the_judge_is_asked_only_if_the_study_names_one(study, result, monkeypatch):
    asked = []

    def scoring(settings, pairs, cache, ask):
        asked.extend(pairs * ask)
        return [7, None]

    monkeypatch.setattr("titer.erasure.arms.judge_answers", scoring)
    api.run(study, out=result.folder.parent, quiet=True)
    assert not asked
    judge = {"provider": "openai", "model": "judge", "questions": 2, "max_tokens": 6}
    table = api.run(
        study, {"name": "judged", "judge": judge}, result.folder.parent, quiet=True
    ).tables["judge"]
    assert table.arm.tolist() == ["base", "install", "strong", "matched", "gentle"]
    assert (table.missing == 1).all() and table["mean"].isna().all()
    assert {question for question, _ in asked} == {
        row[0]["content"] for row in builtin_corpus(10)[8:]
    }


def test_without_a_key_the_study_says_so_and_goes_on(study, result, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    judge = {"provider": "anthropic", "model": "judge", "questions": 2, "max_tokens": 6}
    # The judge is tried again even when nothing else is left to do.
    for _ in range(2):
        keyless = api.run(
            study, {"name": "keyless", "judge": judge}, result.folder.parent, quiet=True
        )
        assert keyless.state == "finished"
        assert "ANTHROPIC_API_KEY" in keyless.findings[0]
