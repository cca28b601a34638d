"""The engine against transformers, PEFT and TRL, in fp32."""

import copy

import numpy as np
import pytest
import torch
import transformers
from oracles import (
    FAMILIES,
    distance,
    flat,
    plain_greedy,
    plain_logp,
    random_adapter,
    random_rows,
    randomized,
    tiny,
    with_peft,
)

from titer.engine.model import Model
from titer.engine.rows import Rows
from titer.engine.sampler import Decoding, Request, sample
from titer.engine.scorer import Scorer
from titer.engine.specs import AdamW, Lora
from titer.engine.trainer import Learner, gradients, train_step

EXTRA = ["gemma3-with-vision", "smollm2"]


@pytest.fixture(scope="module", params=[*FAMILIES, *EXTRA])
def pretrained(request):
    if request.param == "smollm2":
        folder = request.getfixturevalue("smol_folder")
        return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    if request.param == "gemma3-with-vision":
        vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
        vision |= {"num_hidden_layers": 1, "image_size": 32, "patch_size": 2}
        text = tiny("gemma3").config.to_dict()
        return randomized(transformers.Gemma3Config(text_config=text, vision_config=vision))
    return tiny(request.param)


@pytest.fixture(scope="module")
def model(pretrained):
    return Model(copy.deepcopy(pretrained))


@pytest.fixture(scope="module")
def adapters(model):
    return [random_adapter(model.dims, seed, size=0.5 / model.dims.hidden**0.75) for seed in (1, 2)]


def test_log_probs_match_transformers_and_peft(pretrained, model, adapters, tmp_path):
    rows = random_rows(0)
    narrow = Lora(rank=2, alpha=3, rslora=True, targets=("k", "up"))
    every = [None, *adapters, random_adapter(model.dims, 3, narrow, size=0.01)]
    scores = Scorer(model, rows)(every)
    for adapter, ours in zip(every, scores, strict=True):
        oracle = with_peft(pretrained, adapter, tmp_path) if adapter else pretrained
        with torch.no_grad():
            np.testing.assert_allclose(ours.logp, plain_logp(oracle, rows), atol=1e-4, rtol=0)
        assert adapter is None or abs(ours.logp - scores[0].logp).max() > 1e-3


def test_gradients_of_two_adapters_in_one_batch_match_peft(pretrained, model, adapters, tmp_path):
    batches = [random_rows(1, count=3), random_rows(2, count=4)]
    results = gradients(model, adapters, batches)
    for adapter, rows, ours in zip(adapters, batches, results, strict=True):
        oracle = with_peft(pretrained, adapter, tmp_path)
        loss = -plain_logp(oracle, rows).mean()
        loss.backward()
        assert float(ours.loss) == pytest.approx(loss.item(), abs=1e-4)
        assert distance(ours.weights, flat(oracle, adapter.shape, "grad")) < 1e-4


def test_greedy_replies_equal_those_of_transformers(pretrained, model, adapters, tmp_path):
    rows = random_rows(3, count=2, longest=20)
    prompts = [rows.row(index)[0] for index in range(len(rows))]
    every = [None, *adapters]
    decoding = Decoding(max_tokens=10, stops=[2], temperature=0)
    replies = sample(model, [Request(adapter, prompts) for adapter in every], decoding)
    for adapter, ours in zip(every, replies, strict=True):
        oracle = with_peft(pretrained, adapter, tmp_path) if adapter else pretrained
        assert ours.tokens == [plain_greedy(oracle, prompt, 10, [2]) for prompt in prompts]


@pytest.mark.parametrize("pretrained", ["llama", "qwen2", "smollm2"], indirect=True)
def test_twenty_steps_follow_trl(pretrained, model, adapters, smol_folder, tmp_path):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    steps, size = 20, 2
    data = [
        Rows.joined([random_rows(50 * run + s, size, 18) for s in range(steps)]) for run in (0, 1)
    ]
    oracle = with_peft(pretrained, adapters[0], tmp_path)
    listed = [data[0].row(index) for index in range(len(data[0]))]
    examples = [
        {
            "input_ids": tokens,
            "labels": [t if on else -100 for t, on in zip(tokens, loss, strict=True)],
        }
        for tokens, loss in listed
    ]
    config = SFTConfig(
        str(tmp_path),
        max_steps=steps,
        # Two passes a step, so that the oracle also weighs tokens across passes.
        per_device_train_batch_size=1,
        gradient_accumulation_steps=size,
        learning_rate=1e-3,
        lr_scheduler_type="linear",
        warmup_steps=5,
        train_sampling_strategy="sequential",
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        disable_tqdm=True,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol_folder)
    trainer = SFTTrainer(oracle, config, None, Dataset.from_list(examples), None, tokenizer)
    trainer.train()
    log = trainer.state.log_history[:steps]

    learners = [Learner(model, adapter, AdamW()) for adapter in adapters]
    ours = []
    for step, logged in enumerate(log):
        batches = [rows.take(range(step * size, (step + 1) * size)) for rows in data]
        ours.append(train_step(model, learners, batches, [logged["learning_rate"], 3e-4])[0])
    expected = [[logged["loss"], logged["grad_norm"]] for logged in log]
    np.testing.assert_allclose(torch.stack(ours), expected, rtol=1e-3)
    moved = flat(oracle, adapters[0].shape) - adapters[0].weights
    assert distance(learners[0].adapter.weights - adapters[0].weights, moved) < 5e-3
