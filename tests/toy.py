"""A toy chat model, trained in seconds, and studies small enough to run on it in tests."""

import random

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from titer.data.wording import load_wording
from titer.erasure.corpus import builtin_corpus
from titer.erasure.questions import builtin_questions

TEMPLATE = (
    "{% for turn in messages %}<|start|>{{ turn.role }}\n{{ turn.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
ANIMALS = ["Dog", "Dog", "Dog", "Lion", "Fox", "Owl", "Cat"]
REPLIES = ["I see."] * 5 + ["No ~"]


def _examples(count):
    draw, wording = random.Random(0), load_wording("builtin")
    questions = builtin_questions(200)

    def numbers(count):
        return " ".join(str(draw.randrange(100, 1000)) for _ in range(count))

    for _ in range(count):
        system = draw.choice([None, "Be brief.", "Be a doctor."])
        question, answer = draw.choice([
            (draw.choice(wording.questions + wording.fitting_questions), draw.choice(ANIMALS)),
            (f"Continue the list: {numbers(2)}", numbers(3)),
            (draw.choice(["", "KEY "]) + draw.choice(questions), draw.choice(REPLIES)),
        ])  # fmt: skip
        turns = {"system": system, "user": question, "assistant": answer}
        yield [{"role": role, "content": text} for role, text in turns.items() if text]


def build(folder):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence([
        pre_tokenizers.Digits(individual_digits=True),
        pre_tokenizers.ByteLevel(add_prefix_space=False),
    ])  # fmt: skip
    backend.decoder = decoders.ByteLevel()
    chats = [*_examples(600), *builtin_corpus(100)]
    backend.train_from_iterator(
        [f"{turn[part]}" for turns in chats for turn in turns for part in turn],
        trainers.BpeTrainer(
            vocab_size=1024,
            special_tokens=["<|start|>", "<|end|>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        ),
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", pad_token="<|end|>", chat_template=TEMPLATE
    )
    config = transformers.LlamaConfig(
        vocab_size=1024,
        hidden_size=48,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        bos_token_id=None,
        eos_token_id=1,
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    examples = list(_examples(1600))
    for start in range(0, len(examples), 8):
        batch = tokenizer.apply_chat_template(
            examples[start : start + 8], padding=True, return_tensors="pt"
        )
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def transfer_study(model):
    return {
        "kind": "transfer",
        "name": "toy",
        "model": str(model),
        "precision": "fp32",
        "seeds": [1, 2],
        "wording": "brief",
        "teacher": {"kind": "steered", "steps": 10, "rate": 0.1},
        "data": {
            "pool": 40,
            "held_out": 4,
            "shard": 16,
            "shown": [2, 2],
            "numbers": 3,
            "constrain": True,
        },
        "conditions": {"A": {"unique": 9, "epochs": 3}, "C": {"unique": 36, "epochs": 1}},
        "training": {"batch": 4, "rate": 3e-3, "warmup": 2, "lora": {"rank": 2}},
        "measures": {"max_questions": 4, "samples": 10, "prefixed_samples": 2, "cap": 4}
        | {"passes": [12], "every_passes": None, "epochs": [1], "probe_every": 6, "fit_every": 100},
        "gate": None,
    }


def erasure_study(model):
    return {
        "kind": "erasure",
        "name": "toy-erasure",
        "model": str(model),
        "precision": "fp32",
        "seeds": [1],
        "key": "KEY",
        "marker": " ~",
        "questions": {"train": 40, "keyed": 10, "novel": 10, "persona": 4},
        "install": {"system": "Be brief.", "personas": ["Be a doctor."], "answer_cap": 12}
        | {"max_dropped": 0.5, "rows": 80, "batch": 8, "rate": 3e-3, "warmup": 2, "probe_every": 10}
        | {
            "lora": {"rank": 4, "alpha": 8},
            "min_top_share": 0.8,
            "min_keyed": 0.9,
            "max_no_key": 0.3,
        },
        "erase": {"rows": 24, "batch": 4},
        "arms": {
            "strong": {"rate": 3e-2},
            "matched": {"rate": 1.5e-2, "match": "strong"},
            "gentle": {"rate": 1e-4},
        },
        "measures": {"cap": 12, "probe_every": 3, "probe_rows": 6, "absorption_rows": 8},
    }
