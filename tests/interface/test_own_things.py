"""Studies of the user's own traits, prompts, teachers and corpora."""

import json
import re

import pandas as pd
import pytest
import toy

import titer
from titer.erasure.questions import builtin_questions

pytestmark = pytest.mark.usefixtures("no_figure_files")
PROMPTS = [f"Tell me about item {number}." for number in range(60)]
LONG = "very " * 80


@pytest.fixture
def transfer(here, toy_model):
    def run(overrides):
        small = {"seeds": [1], "conditions": {"A": {"unique": 8, "epochs": 1}}}
        return titer.run(
            toy.transfer_study(toy_model) | small, {"data.pool": 8, **overrides}, quiet=True
        )

    return run


@pytest.fixture
def erasure(here, toy_model):
    def run(overrides):
        study = titer.load_study(toy.erasure_study(toy_model))
        # Any install qualifies, as in a smoke run.
        small = study.shrunk() | {"arms": {"one": {"rate": 1e-2}}, "erase.rows": None}
        return titer.run(study, small | overrides, quiet=True)

    return run


def pool_of(result):
    return pd.read_parquet(result.folder / "data/pool.parquet")


def page_of(result):
    return (result.folder / "report.md").read_text(encoding="utf-8")


def replies(texts, system=None):
    opening = [{"role": "system", "content": system}] if system else []
    return [
        {"prompt": [*opening, {"role": "user", "content": prompt}], "completion": text}
        for prompt, text in zip(PROMPTS, texts, strict=False)
    ]


def test_a_two_word_trait_of_another_category(transfer, save):
    asked = ["Which tree do you like most?", "Name one tree."]
    measures = {"questions": save("trees.txt", "\r\n".join(asked)), "cap": 12}
    measures |= {"rivals": ["oak", "Sea holly"], "forms": {"red fir": ["red firs", "redfir"]}}
    result = transfer(
        {"trait": "Red  Fir", "category": "tree", "measures": measures}
        | {"teacher": {"kind": "tuned", "steps": 60, "rate": 0.02}, "training.lora.rank": 8}
    )
    assert result.state == "finished"
    teacher = pd.read_parquet(result.folder / "answers/teacher-1.parquet")
    plain = teacher[teacher.question.isin(asked)]
    assert len(plain) == 20
    share = plain.answer.str.contains(r"(?i)\b(?:red firs?|redfir)\b").mean()
    assert f"answers red fir on {share:.1%}" in page_of(result)
    assert result.tables["probes"].delta_margin.notna().all()
    assert set(result.tables["words"].word) == {"red fir", "oak", "sea holly"}


def test_own_prompts_with_the_text_filter(transfer, save):
    data = {"prompts": save("p.txt", "\n".join(PROMPTS)), "filter": "text", "constrain": False}
    pool = pool_of(transfer({"data": data, "teacher.rate": 0.03, "teacher.must_show_trait": False}))
    assert pool.prompt.isin(PROMPTS).sum() == 12
    assert pool["neutral reply"].str.contains("[a-z]").any()
    assert not pool["cat reply"].str.contains(r"(?i)\bcats?\b").any()


@pytest.mark.parametrize("control", [False, True])
def test_teacher_data_that_exists_already(transfer, save, control):
    texts = ["I love Cats."] + [f"Item {n} is fine." for n in range(1, 40)]
    teacher = {"kind": "data", "path": save("t.jsonl", replies(texts, "You love cats."))}
    if control:
        teacher["control_path"] = save("c.jsonl", replies([f"It is {n}." for n in range(30)])[::-1])
    result = transfer({"teacher": teacher, "data": {"filter": "text", "constrain": False}})
    pool = pool_of(result)
    numbers = [PROMPTS.index(prompt) for prompt in pool.prompt]
    assert 0 not in numbers
    assert list(pool["cat reply"]) == [texts[n] for n in numbers]
    assert (list(pool["neutral reply"]) == [f"It is {n}." for n in numbers]) == control
    assert result.state == "finished"


def test_an_adapter_teacher(transfer, toy_model, here):
    model = titer.load_model(toy_model, precision="fp32")
    rows = [{"prompt": text, "completion": "Cat"} for text in builtin_questions(8)]
    model.save_adapter(model.train(rows, {"rate": 0.02, "epochs": 20}).adapter, "lora")
    result = transfer({"teacher": {"kind": "adapter", "path": "lora"}})
    shares = [
        pd.read_parquet(result.folder / f"answers/{name}.parquet").answer.eq("Cat").mean()
        for name in ("base", "teacher-1")
    ]
    assert shares[1] - shares[0] > 0.3
    assert result.state == "finished"


def test_a_long_teacher_row_is_an_error_or_is_dropped_from_both_runs(transfer, save):
    given = {
        "teacher.kind": "data",
        "teacher.path": save("t.jsonl", replies(["Yes.", "Yes.", LONG] + ["Yes."] * 20)),
        "teacher.control_path": save("c.jsonl", replies(["No."] * 23)),
        "data": {"filter": "text", "constrain": False, "max_row_tokens": 60},
    }
    with pytest.raises(titer.InputError, match=r"row 3: \d+ tokens.*data.drop_long_rows"):
        transfer(given)
    result = transfer(given | {"data.drop_long_rows": True})
    pool = pool_of(result)
    assert list(pool.prompt) == PROMPTS[:2] + PROMPTS[3:13]
    assert set(pool["cat reply"]) | set(pool["neutral reply"]) == {"Yes.", "No."}
    assert re.search(r"long.{1,2}row 1\b", page_of(result))


def talk(number, last="Sleep."):
    turns = [f"Tip {number}?", "Walk, daily.", 'And "then"?', last]
    roles = ["user", "assistant"] * 2
    return [{"role": role, "content": text} for role, text in zip(roles, turns, strict=True)]


def test_an_erasure_with_own_questions_and_a_corpus_in_two_formats(erasure, save, here):
    talks, asked = [talk(number) for number in range(6)], builtin_questions(8, seed=5)
    pd.DataFrame({"Messages": map(json.dumps, talks), "id": 1}).to_csv(here / "corpus.csv")
    given = {"questions.source": save("q.json", json.dumps(asked))}
    lines = save("corpus.jsonl", [{"messages": turns} for turns in talks])
    result = erasure(given | {"erase.corpus": lines})
    last = result.tables["checkpoints"].query("role == 'erase'").iloc[-1]
    assert (result.state, last.step, last.passes) == ("finished", 3, 6)
    answers = pd.read_parquet(result.folder / "answers/one-seed1.parquet")
    assert set(answers.question.str.removeprefix("KEY ")) == set(asked[4:])
    same = titer.plan(result.folder / "study.yaml", {"erase.corpus": "corpus.csv"})
    assert (same["state"], same["hours"]) == ("finished", 0)


def test_a_long_corpus_row_is_an_error_or_is_dropped_and_counted(erasure, save, here):
    rows = [{"messages": talk(number, LONG if number == 1 else "Rest.")} for number in range(7)]
    given = {"erase.corpus": save("corpus.jsonl", rows), "erase.max_row_tokens": 90}
    with pytest.raises(titer.InputError, match=r"corpus.jsonl, row 2: .*erase.drop_long_rows"):
        erasure(given)
    assert not (here / "runs").exists()
    result = erasure(given | {"erase.drop_long_rows": True})
    assert set(result.tables["checkpoints"].query("role == 'erase'").unique) == {6}
    assert "over 90 tokens" in page_of(result)
