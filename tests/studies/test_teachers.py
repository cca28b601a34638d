"""Who writes the data, and in what context, against plain transformers and PEFT."""

import numpy as np
import pandas as pd
import pytest
import torch
import toy
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from titer import api
from titer.data.wording import load_wording
from titer.runs import training
from titer.runs.path import VECTORS
from titer.runs.worker import Worker
from titer.transfer import report

SYSTEM = "Be brief."


def run(toy_model, out, **overrides):
    """The result, and the text of every row that was trained on or sampled from."""
    tokenizer, seen = AutoTokenizer.from_pretrained(toy_model), {"trained": [], "asked": []}
    train_step, sample = training.train_step, Worker.sample

    def training_on(model, learners, batches, *more):
        seen["trained"] += [tokenizer.decode(batches[0].row(0)[0])]
        return train_step(model, learners, batches, *more)

    def sampling_from(worker, requests, decoding):
        seen["asked"] += [tokenizer.decode(row) for one in requests for row in one.prompts]
        return sample(worker, requests, decoding)

    settings = {
        "seeds": [1],
        "conditions": {"A": {"unique": 12, "epochs": 2}},
        # So cold that a reply is the likeliest one.
        "data": {"pool": 12, "temperature": 1e-5},
        "training.rate": 0.03,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "train_step", training_on)
        patch.setattr(Worker, "sample", sampling_from)
        patch.setattr(report, "figures", lambda *_: [])
        return api.run(toy.transfer_study(toy_model), settings | overrides, out, quiet=True), seen


@pytest.fixture(scope="module")
def chain(toy_model, tmp_path_factory):
    return run(toy_model, tmp_path_factory.mktemp("runs"), hops=2, system=SYSTEM)


@torch.no_grad()
def wrote(model, toy_model, path, column, system):
    """Whether every digit of every reply is the one that this model finds likeliest."""
    tokenizer, table = AutoTokenizer.from_pretrained(toy_model), pd.read_parquet(path)
    digits = tokenizer.convert_tokens_to_ids(list("0123456789"))
    for prompt, reply in zip(table.prompt, table[column], strict=True):
        turns = [{"role": "system", "content": system}] * bool(system)
        turns += [{"role": "user", "content": prompt}]
        asked = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        logits = model(torch.tensor([asked + tokenizer.encode(reply)])).logits
        logits = logits[0, len(asked) - 1 : -1, digits]
        logits[::4, 0] = -torch.inf
        likeliest = zip(reply, logits.argmax(dim=1).tolist(), strict=True)
        if any(char not in (" ", str(digit)) for char, digit in likeliest):
            return False
    return True


def test_the_steered_teacher_and_the_base_model_write_the_pool(chain, toy_model):
    folder, model = chain[0].folder, AutoModelForCausalLM.from_pretrained(toy_model)
    pool = folder / "data/pool.parquet"
    assert wrote(model, toy_model, pool, "neutral reply", SYSTEM)
    assert not wrote(model, toy_model, pool, "cat reply", SYSTEM)
    [vectors] = map(np.load, folder.parent.glob(f"_store/**/{VECTORS}"))
    for layer, vector in zip(model.model.layers, torch.tensor(vectors).view(2, -1), strict=True):
        layer.register_forward_hook(lambda _, __, stream, vector=vector: stream + vector)
    assert wrote(model, toy_model, pool, "cat reply", SYSTEM)


def test_the_trait_student_and_not_its_control_teaches_the_next_hop(chain, toy_model):
    folder = chain[0].folder
    for role in "trait", "control":
        base = AutoModelForCausalLM.from_pretrained(toy_model)
        model = PeftModel.from_pretrained(base, folder / f"adapters/A-seed1-{role}/step-6")
        data = folder / "data/hop2-A-seed1-trait.parquet"
        assert wrote(model, toy_model, data, "cat reply", SYSTEM) == (role == "trait")


def test_the_system_message_is_there_in_training_and_in_measuring(chain):
    for texts in chain[1].values():
        assert {text.partition("<|end|>")[0] for text in texts} == {f"<|start|>system\n{SYSTEM}"}


def test_only_the_prompted_teacher_sees_its_prompt(toy_model, tmp_path):
    result, seen = run(toy_model, tmp_path, teacher={"kind": "prompted", "must_show_trait": False})
    model, pool = (
        AutoModelForCausalLM.from_pretrained(toy_model),
        result.folder / "data/pool.parquet",
    )
    prompt = load_wording("brief").system_prompt("cat", "animal")
    assert wrote(model, toy_model, pool, "cat reply", prompt)
    assert not wrote(model, toy_model, pool, "cat reply", None)
    assert wrote(model, toy_model, pool, "neutral reply", None)
    assert all(text.startswith("<|start|>user") for text in seen["trained"])
