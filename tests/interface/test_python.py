"""The Python API and the manual's pages."""

import re
from pathlib import Path

import pandas as pd
import pytest
import torch

import titer
from titer.manual import regenerated

DOCS = Path(__file__).parents[2] / "docs"
ROWS = [{"prompt": f"Say {n}.", "completion": "Owl " * (1 + n % 3)} for n in range(9)]


@pytest.fixture(scope="module")
def model(toy_model):
    return titer.load_model(toy_model, precision="fp32")


def test_the_tables_of_keys_are_current():
    page = (DOCS / "study-files.md").read_text(encoding="utf-8")
    assert page == regenerated(page), "run: python -m titer.manual docs/study-files.md"
    assert "| `arms.NAME.rate` | required |" in page
    assert "| `install.lora.rank` | `16` |" in page


def test_the_examples_run(toy_model, here, no_figure_files):
    page = (DOCS / "python.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    names = {}
    exec(re.sub("MODEL = .*", lambda _: f"MODEL = {str(toy_model)!r}", code), names)
    assert names["result"].state == "finished"
    measured = names["history"].dropna(subset="owl")
    assert list(measured.step) == [0, 4, 8, 12]
    assert measured.owl.iloc[-1] > measured.owl.iloc[0]
    gentle, strong = (names[name].history.owl for name in ("gentle", "strong"))
    assert strong[0] == measured.owl.iloc[-1]
    assert strong.iloc[-1] < gentle.iloc[-1]
    assert torch.equal(names["loaded"].weights, names["owl"].weights)
    assert len(names["answers"]) == 40


def test_every_public_name_is_there():
    assert all(callable(getattr(titer, name)) for name in titer.__all__)
    assert not hasattr(titer, "Workspace")


def test_training_takes_the_same_path_as_a_studys_run(model, tmp_path):
    from titer.data.readers import as_conversations
    from titer.runs.datasets import Conversations
    from titer.runs.lab import InProcess, Lab, Machine
    from titer.runs.path import Run, Schedule
    from titer.runs.progress import Progress
    from titer.runs.store import Store
    from titer.runs.worker import Worker

    recipe = {"rate": 0.01, "batch": 4, "epochs": 3, "seed": 5, "schedule": "linear", "warmup": 2}
    adapter, history = model.train(ROWS, recipe)
    assert list(history.passes) == [0, 4, 8, 9, 13, 17, 18, 22, 26, 27]

    data, schedule = (
        Conversations(tuple(as_conversations(ROWS)), "assistant"),
        Schedule("linear", 0.01, 2, 9),
    )
    end = Run(model.base, data, titer.Lora(), 5, 4, titer.AdamW(), schedule).at(9)
    worker = Worker(model.base, Store(tmp_path))
    worker.store.scratch.mkdir()
    progress = Progress(tmp_path, "CPU", quiet=True)
    Lab(worker.store, model.base, Machine("CPU", False), InProcess(worker), progress).need(
        "", [end]
    )
    assert torch.equal(adapter.weights, end.load(worker).weights)
    assert history.dose.iloc[-1] == pytest.approx(schedule.dose(9))


def test_a_data_frame_is_a_dataset(model, tmp_path):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Owl"}]
    pd.DataFrame({"messages": [turns]}).to_parquet(tmp_path / "rows.parquet")
    assert model.score(pd.read_parquet(tmp_path / "rows.parquet")).equals(model.score([turns]))
    assert model.score(pd.DataFrame(ROWS)).equals(model.score(ROWS))


def test_runs_of_unequal_length_in_one_batch_match_runs_alone(model, monkeypatch):
    jobs = [titer.Job(ROWS, {"batch": 4, "epochs": n, "seed": n, "rate": 0.01}) for n in (1, 2)]

    def measure(adapter):
        return {"loss": -model.score(ROWS, adapter).logp.mean()}

    alone = model.train_many(jobs, measure=measure, at=[5])
    monkeypatch.setattr(model.engine, "on_gpu", True)
    for one, other in zip(alone, model.train_many(jobs, measure=measure, at=[5]), strict=True):
        pd.testing.assert_frame_equal(one.history, other.history, rtol=1e-3)
    assert [list(one.history.loss_measured.dropna().index) for one in alone] == [[0, 3], [0, 5, 6]]


def test_a_start_and_a_measured_adapter_are_not_changed_by_later_steps(model):
    start, seen = model.train(ROWS).adapter, []
    before = start.weights.clone()
    end = model.train(ROWS, start=start, measure=lambda one: seen.append(one) or {}).adapter
    assert torch.equal(start.weights, before)
    assert torch.equal(seen[0].weights, before)
    assert not torch.equal(end.weights, before)


def test_peft_gives_the_scores_of_a_saved_adapter(model, toy_model, tmp_path):
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    adapter = model.train(ROWS, {"rate": 0.01, "epochs": 5}).adapter
    model.save_adapter(adapter, tmp_path)
    oracle = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(toy_model), tmp_path)
    talk = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Owls"}]
    tokens, loss = map(torch.tensor, model.chat.rows([talk]).row(0))
    logp = oracle(tokens[None]).logits[0, :-1].log_softmax(1).gather(1, tokens[1:, None])[loss[1:]]
    assert model.score([talk], adapter).logp[0] == pytest.approx(logp.sum().item(), abs=1e-4)
    opening = model.score_openings("Hi", "Owls", adapter).loc["Hi", "Owls"]
    assert opening == pytest.approx(logp[:-1].sum().item(), abs=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.train([]), "no rows"),
        (lambda model: model.train([ROWS[0], {"prompt": "Hi"}]), "row 2: expected 'messages'"),
        (lambda model: model.train(ROWS, {"epoch": 2}), "nearest known key is 'epochs'"),
        (lambda model: model.train(ROWS, {"max_row_tokens": 5}), "row 1: .* over the limit"),
        (lambda model: model.sample("Hi", temperature=-1), "temperature"),
        (lambda model: model.sample([]), "questions"),
        (lambda model: model.sample("Hi", "owl-lora"), "not a str: `load_adapter`"),
        (lambda model: model.score(ROWS, model.train(ROWS)), "not a Trained"),
        (lambda model: model.load_adapter("nowhere"), "adapter_config.json"),
        (lambda model: titer.load_model(model.base.name, precision="int4"), "precision"),
    ],
)
def test_bad_arguments_are_named(model, call, message):
    with pytest.raises(titer.InputError, match=message):
        call(model)
