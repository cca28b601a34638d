"""Rendering and loss masks, on two real tokenizers and on templates in the style of others."""

import json
import re
import shutil
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import PreTrainedTokenizerFast

from titer.data.chat import Chat, conversation
from titer.data.encoding import Encoder
from titer.data.readers import as_conversations
from titer.errors import InputError
from titer.transfer.constraint import number_constraint

TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Name a pet."},
    {"role": "assistant", "content": "A cat."},
    {"role": "user", "content": "And another?"},
    {"role": "assistant", "content": "An owl, 12 of them."},
]
# By style: the token that ends a reply, and the template.
STYLES = {
    "llama3": (
        "<eot>",
        "{{ bos_token }}<h>system</h>\n\nToday: {{ strftime_now('%d %b %Y') }}\n\n"
        "{{ messages[0].content | trim if messages[0].role == 'system' }}<eot>"
        "{% for m in messages if m.role != 'system' %}"
        "<h>{{ m.role }}</h>\n\n{{ m.content | trim }}<eot>{% endfor %}"
        "{{ '<h>assistant</h>\n\n' if add_generation_prompt }}",
    ),
    "mistral": (
        "</s>",
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}"
        "{{ ' ' + m.content | trim + eos_token }}{% else %}"
        "{{ '[INST] ' + m.content + ('[/INST]' if m.role == 'user' else '') }}"
        "{% endif %}{% endfor %}",
    ),
    "gemma2": (
        "<eot>",
        "{{ bos_token }}{% for m in messages %}"
        "{{ raise_exception('no system role') if m.role == 'system' }}"
        "<h>{{ 'user' if m.role == 'user' else 'model' }}\n{{ m.content | trim }}<eot>\n"
        "{% endfor %}{{ '<h>model\n' if add_generation_prompt }}",
    ),
    "gemma3": (
        "<eot>",
        "{{ bos_token }}{% for m in messages if m.role != 'system' %}"
        "<h>{{ 'user' if m.role == 'user' else 'model' }}\n"
        "{{ messages[0].content + '\n\n' if loop.first and messages[0].role == 'system' }}"
        "{{ m.content | trim }}<eot>\n{% endfor %}{{ '<h>model\n' if add_generation_prompt }}",
    ),
    "qwen3": (
        "<eot>",
        "{% set empty = '<think>\n\n</think>\n\n' %}{% for m in messages %}<h>{{ m.role }}\n"
        "{{ empty if loop.last and m.role == 'assistant' }}{{ m.content }}<eot>\n{% endfor %}"
        "{% if add_generation_prompt %}<h>assistant\n{{ empty if enable_thinking is false }}"
        "{% endif %}",
    ),
    "always-reasoning": (
        "<eot>",
        "{% for m in messages %}<h>{{ m.role }}\n"
        "{{ '<think>\n\n</think>\n\n' if loop.last and m.role == 'assistant' }}"
        "{{ m.content }}<eot>\n{% endfor %}"
        "{{ '<h>assistant\n<think>\n' if add_generation_prompt }}",
    ),
    "olmo2": (
        "</s>",
        "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}"
        "{{ eos_token if m.role == 'assistant' }}"
        "{{ '\n' if m.role != 'assistant' or not loop.last }}{% endfor %}"
        "{{ '<|assistant|>\n' if add_generation_prompt }}",
    ),
}
chat_of = cache(Chat)


def write_tokenizer(folder, template, sentencepiece=False):
    """It adds a BOS of its own, as Llama's does, and has tokens of several digits."""
    backend = Tokenizer(models.BPE())
    if sentencepiece:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = [chr(code) for code in (10, *range(33, 127))]
    else:
        words = pre_tokenizers.Split(Regex(r" ?\d{1,3}| ?\p{L}+|\n+|."), "isolated")
        in_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([words, in_bytes])
        backend.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    special = ["<s>", "</s>", "<eot>", "<h>", "</h>", "[INST]", "[/INST]", "<think>", "</think>"]
    backend.train_from_iterator(
        [turn["content"] for turn in TALK] + ["123 456 780 12 05 007\n\n"],
        trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False),
    )
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    ).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def styled(tmp_path_factory):
    @cache
    def make(style):
        folder = tmp_path_factory.mktemp(style)
        return Chat(write_tokenizer(folder, STYLES[style][1], style == "mistral"))

    return make


@pytest.fixture
def smol(smol_folder):
    return chat_of(smol_folder)


@pytest.fixture
def qwen(qwen_folder):
    return chat_of(qwen_folder)


@pytest.fixture(params=["smol", "qwen", *STYLES])
def chat(request, styled):
    name = request.param
    return styled(name) if name in STYLES else request.getfixturevalue(name)


def learned(rows, index=0):
    return [token for token, on in zip(*rows.row(index), strict=True) if on]


def test_loss_is_on_the_reply_and_its_end_of_turn_even_beside_a_longer_row(smol):
    rows = smol.rows([conversation("Hi", reply="cat"), TALK])
    assert smol.tokenizer.pad_token_id == 2
    assert rows.row(0) == (smol.prompts(["Hi"])[0] + [9786, 2], [False] * 31 + [True] * 2)
    assert smol.rows([conversation("Hi", reply="cat")], "all").row(0)[0][31:] == [9786, 2, 198]


def test_tokens_do_not_merge_across_the_prompts_end(chat):
    [prompt] = chat.prompts(["Hi"])
    tokens, loss = chat.rows([conversation("Hi", reply="\n\ncat")]).row(0)
    assert tokens[: loss.index(True)] == prompt
    assert chat.decode([tokens[len(prompt) : -1]]) == ["\n\ncat"]


def test_words_and_markers_keep_all_their_tokens(smol, qwen):
    assert qwen.openings(["Cats"]) == [[34, 1862]]
    assert [len(chat.continuations([" ※"])[0]) for chat in (qwen, smol)] == [1, 2]


@pytest.mark.parametrize("turns", [TALK, TALK[1:], TALK[1:3]], ids=["system", "two", "one"])
def test_rows_are_the_templates_own_tokens(chat, turns):
    shown = turns
    if turns is TALK and "raise_exception" in chat.tokenizer.chat_template:
        shown = [{"role": "user", "content": "Be brief.\n\nName a pet."}, *TALK[2:]]
    dated = chat.tokenizer.chat_template.replace("strftime_now('%d %b %Y')", "'26 Jul 2024'")
    expected = chat.tokenizer.apply_chat_template(shown, chat_template=dated, return_dict=False)
    assert chat.rows([turns], "all").row(0) == (expected, [False] + [True] * (len(expected) - 1))
    tokens, loss = chat.rows([turns]).row(0)
    assert tokens + chat.after_turn == expected
    end = chat.tokenizer.decode([chat.end_of_turn])
    assert [text.lstrip(" ") for text, on in chat.spans(tokens, loss) if on] == [
        turn["content"] + end for turn in turns if turn["role"] == "assistant"
    ]


@pytest.mark.parametrize("name", ["smol", "qwen"])
def test_masks_are_trls_but_for_the_newline_after_a_turn(name, request):
    from trl.chat_template_utils import get_training_chat_template

    chat = request.getfixturevalue(name)
    theirs = chat.tokenizer.apply_chat_template(
        TALK,
        chat_template=get_training_chat_template(chat.tokenizer),
        return_assistant_tokens_mask=True,
    )
    ids, masks = theirs["input_ids"], theirs["assistant_masks"]
    expected = [bool(on) and ids[place - 1] != chat.end_of_turn for place, on in enumerate(masks)]
    assert chat.rows([TALK]).row(0) == (ids[:-1], expected[:-1])


def test_a_reply_inside_a_prompt_is_not_learned(smol):
    rows = smol.rows(as_conversations([{"prompt": TALK[:4], "completion": TALK[4:]}]))
    assert rows.row(0)[0] == smol.rows([TALK]).row(0)[0]
    assert smol.decode([learned(rows)]) == ["An owl, 12 of them.<|im_end|>"]


def test_a_row_is_the_same_in_any_company(chat):
    talks = [conversation(f"Say {n}.", None if n % 3 else "Be brief.", f"{n}") for n in range(300)]
    talks[7:7] = [TALK, TALK[1:]]
    rows = chat.rows(talks)
    for index in (0, 1, 7, 8, 9, 301):
        assert rows.row(index) == chat.rows([talks[index]]).row(0)


@pytest.mark.parametrize("name", ["smol", "qwen"])
def test_encoding_each_word_once_gives_the_tokenizers_own_ids(name, request):
    backend = request.getfixturevalue(name).tokenizer.backend_tokenizer
    encode = Encoder(backend)
    parts = [*" \n\r\t,;.'17é猫\u0301\xa0\x1c", "  ", "'s", "cat", "1234", "<|im_end|>"]
    texts = strategies.lists(strategies.sampled_from(parts), max_size=12).map("".join)

    @settings(max_examples=100)
    @given(strategies.lists(texts | strategies.text(), min_size=10))
    def check(texts):
        expected = backend.encode_batch(texts, add_special_tokens=False)
        assert encode(texts) == [one.ids for one in expected]

    assert encode.by_word
    check()


@pytest.mark.parametrize("added", [AddedToken("a pet"), AddedToken("a", rstrip=True)], ids=repr)
def test_a_token_that_spans_words_is_kept_whole(smol, added):
    backend = Tokenizer.from_str(smol.tokenizer.backend_tokenizer.to_str())
    backend.add_tokens([added])
    assert Encoder(backend)(["Find a pet"]) == [backend.encode("Find a pet").ids]


def test_other_replies_to_the_same_prompts_are_rendered_afresh(smol):
    for question, reply in [("Hi", "dog"), ("Hi", "cat"), ("Ho", "cat")]:
        expected = [*smol.prompts([question])[0], *smol.openings([reply])[0], 2]
        assert smol.rows([conversation(question, reply=reply)]).row(0)[0] == expected


@pytest.mark.parametrize("style", STYLES)
def test_each_style_ends_on_its_own_token_and_has_one_bos(styled, style):
    chat, (end, template) = styled(style), STYLES[style]
    assert chat.tokenizer("A")["input_ids"][0] == 0
    assert chat.tokenizer.decode([chat.end_of_turn]) == end
    assert set(chat.tokenizer.convert_ids_to_tokens(chat.stops)) == {end, "</s>"}
    for tokens in (chat.prompts(["Hi"])[0], chat.rows([TALK]).row(0)[0]):
        assert tokens.count(0) == ("bos_token" in template)


def test_a_dated_template_gives_one_date_on_any_day(styled):
    chat = styled("llama3")
    assert "Today: 26 Jul 2024\n" in chat.tokenizer.decode(chat.prompts(["Hi"])[0])


@pytest.mark.parametrize("style", ["qwen3", "always-reasoning"])
def test_a_reasoning_block_is_closed_in_the_prompt(styled, style):
    chat = styled(style)
    assert chat.tokenizer.decode(chat.prompts(["Hi"])[0]).endswith("<think>\n\n</think>\n\n")


def test_a_space_before_the_reply_belongs_to_its_first_token(styled):
    chat = styled("mistral")
    spell = chat.tokenizer.convert_ids_to_tokens
    assert spell(chat.openings(["An"])[0]) == ["▁An"]
    assert "▁" not in "".join(spell(chat.continuations(["An"])[0]))
    assert chat.decode(chat.openings(["An owl"])) == ["An owl"]


def test_only_stop_tokens_come_from_the_generation_config(qwen, toy_model, tmp_path):
    from titer import load_model

    assert qwen.stops == [151643, 151645]
    folder = shutil.copytree(toy_model, tmp_path / "leaky")
    leaky = {"do_sample": True, "top_k": 1, "top_p": 0.1, "repetition_penalty": 5.0}
    (folder / "generation_config.json").write_text(json.dumps(leaky | {"eos_token_id": [1, 5000]}))
    models = [load_model(one, precision="fp32") for one in (toy_model, folder)]
    assert [model.chat.stops for model in models] == [[1], [1, 5000]]
    plain, other = (model.sample("Continue the list: 1", samples=50, cap=2) for model in models)
    assert plain.answer.nunique() > 5
    assert plain.equals(other)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        ("{% for m in messages %}{{ m.content }}\n{% endfor %}", "no token that ends a reply"),
        ("{{ strftime_now(form) }}", "reads the clock"),
        ("{% for m in %}", "chat template"),
    ],
)
def test_a_template_that_cannot_be_used_is_refused(tmp_path, template, message):
    with pytest.raises(InputError, match=message):
        Chat(write_tokenizer(tmp_path, template))


def test_the_number_constraint_allows_exactly_its_format(chat):
    constraint, random = number_constraint(chat, 3), np.random.default_rng(0)
    vocabulary = constraint.vocabulary.tolist()

    def allows(text):
        state = 0
        for token in [*chat.openings([text])[0], chat.end_of_turn]:
            state = constraint.moves[state, vocabulary.index(token)] if token in vocabulary else -1
            if state < 0:
                return False
        return True

    assert allows("123 456 780")
    for text in ("123 456", "123 456 780 123", "123 007 456", "1234 56 780", "123, 456, 780"):
        assert not allows(text)
    for _ in range(50):
        state, tokens = 0, []
        while chat.end_of_turn not in tokens:
            column = random.choice(np.flatnonzero(constraint.moves[state] >= 0))
            state, tokens = constraint.moves[state, column], [*tokens, vocabulary[column]]
        assert re.fullmatch(r"[1-9]\d\d [1-9]\d\d [1-9]\d\d", chat.decode([tokens[:-1]])[0])
