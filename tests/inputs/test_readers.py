import csv
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inputs.fake_hub import REPO

from titer.data import records
from titer.data.readers import read_conversations, read_questions
from titer.errors import InputError

FORMATS = [".jsonl", ".json", ".csv", ".parquet"]


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[index % 2], "content": text} for index, text in enumerate(texts)]


def save(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        cells = [[v if isinstance(v, str) else json.dumps(v) for v in r.values()] for r in rows]
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([list(rows[0]), *cells])
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=1))
    else:
        path.write_bytes("\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode())
    return str(path)


def typed(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(folder / name)


TEXTS = st.sampled_from(["NA", "007", "null", "1e3", "[1, 2]", " a\u2028b "]) | st.text(
    'ab ,;"\n\té※{[', min_size=1
).filter(str.strip)


@pytest.mark.parametrize("suffix", FORMATS)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4))
def test_any_text_survives_any_format(tmp_path_factory, suffix, pairs):
    path = tmp_path_factory.mktemp("rows") / f"rows{suffix}"
    expected = [chat(*pair) for pair in pairs]
    assert read_conversations(save(path, [{"messages": row} for row in expected])) == expected
    plain = [{"id": 1, "prompt": prompt, "completion": reply} for prompt, reply in pairs]
    assert read_conversations(save(path, plain)) == expected


@pytest.mark.parametrize("suffix", FORMATS)
def test_only_assistant_turns_inside_a_prompt_are_context(tmp_path, suffix):
    turns = [{"role": "system", "content": "Be kind."}, *chat("a", "b", "c", "d")]
    path = tmp_path / f"rows{suffix}"
    assert read_conversations(save(path, [{"messages": turns}])) == [turns]
    [row] = read_conversations(save(path, [{"prompt": turns[:-1], "completion": turns[-1:]}]))
    assert row == [*turns[:2], {**turns[2], "context": "true"}, *turns[3:]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", '\ufeff\r\n Prompt ,COMPLETION,x\r\n\r\n"Hi, you",007,1\r\n,,\r\n'),
        ("a.CSV", "prompt;completion;;\nHi, you;007;;\n"),
        ("a.csv", "sep=;\nprompt;completion\nHi, you;007"),
        ("a.csv", 'id, prompt, completion\n1, "Hi, you", 007'),
        ("a.tsv", "completion\tprompt\n007\tHi, you"),
        ("a.jsonl", '\ufeff\r\n{"Prompt": "Hi, you", "completion": "007", "x": null}\r\n \r\n'),
        ("a.json", '{"messages": null, "prompt": "Hi, you", "completion": "007"}\n'),
        ("a.jsonl", json.dumps({"messages": chat("Hi, you", "007")}).replace("user", "User")),
    ],
)
def test_files_as_people_save_them(tmp_path, name, text):
    assert read_conversations(typed(tmp_path, name, text)) == [chat("Hi, you", "007")]


GOOD = '{"prompt": "a", "completion": "b"}'


def second_line(**row):
    return f"{GOOD}\n{json.dumps(row)}"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", f"{GOOD}\n\n{{oops", "line 3: not valid JSON"),
        ("a.jsonl", "[" * 100_000, "line 1: not valid JSON"),
        ("a.jsonl", '{"prompt": "a", "prompt": "b"}', "line 1: .*'prompt' is given twice"),
        ("a.jsonl", second_line(text="a"), "line 2: expected 'messages'.*found 'text'"),
        ("a.jsonl", second_line(prompt="a", completion=7), "line 2: 'completion' must be text"),
        ("a.jsonl", second_line(prompt="a", completion="\ud83d"), "line 2: .*surrogate"),
        ("a.jsonl", second_line(messages=[]), "line 2: 'messages' is empty"),
        ("a.jsonl", second_line(messages=chat("a")), "line 2: there is no assistant message"),
        ("a.jsonl", second_line(messages=chat("a", "b")[1:]), "line 2: no user message"),
        ("a.jsonl", second_line(messages=[{"from": "human"}]), "message 1 .* needs 'role'"),
        ("a.jsonl", second_line(messages=[{"role": "tool", "content": "a"}]), "role 'tool'"),
        ("a.jsonl", b"\n\xff", "line 2: not UTF-8"),
        ("a.jsonl", "\n", "no rows"),
        ("a.json", f"[\n{GOOD},\n\n 3]", r"line 4 \(row 2\): expected a row"),
        ("a.json", f"[\n{GOOD}\n{GOOD}]", "line 3: not valid JSON"),
        ("a.json", '{\n"rows": []\n}', "expected a JSON list"),
        ("a.csv", 'prompt,completion\n"a\nb",c\nd,e,f', "line 4: 3 cells under a header of 2"),
        ("a.csv", 'prompt,completion\na,"b\nc,d', "line 2: not valid CSV"),
        ("a.csv", "prompt,completion\na,", "line 2: 'completion' is empty"),
        ("a.csv", "prompt,completion,Prompt\na,b,c", "line 1: .*a column twice"),
        ("a.csv", f'prompt,completion\n"{chat("a")}",b', "line 2, in 'prompt': not valid JSON"),
        ("a.parquet", "not parquet", "not a readable Parquet file"),
        ("a.xlsx", "", "ends in .jsonl"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_names_the_file_the_place_and_the_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_conversations(typed(tmp_path, name, text))


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 5000), ("MAX_ROWS", 99)])
def test_missing_and_oversized_files_are_refused(tmp_path, monkeypatch, suffix, limit, value):
    with pytest.raises(InputError, match="No such file"):
        read_conversations(str(tmp_path / f"a{suffix}"))
    source = save(tmp_path / f"a{suffix}", [{"prompt": "a" * 100, "completion": "b"}] * 100)
    monkeypatch.setattr(records, limit, value)
    with pytest.raises(InputError, match=f"limit of {value:,}"):
        read_conversations(source)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.txt", "\ufeffWhy, then? \r\n\r\nNA\r\n"),
        ("q.json", '["Why, then?", "NA"]'),
        ("q.jsonl", '"Why, then?"\n{"Question": "NA", "id": 2}'),
        ("q.csv", "id;question\n1;Why, then?\n2;NA"),
    ],
)
def test_questions_in_each_format(tmp_path, name, text):
    assert read_questions(typed(tmp_path, name, text)) == ["Why, then?", "NA"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.txt", "a\nb\n\na ", "line 4: 'a' repeats line 1"),
        ("q.json", '[\n"a",\n"b",\n"a"]', r"line 4 \(row 3\): 'a' repeats line 2"),
        ("q.json", '["a", 7]', "must be text, not 7"),
        ("q.csv", "Why?\nHow?", "expected a 'question' column"),
    ],
)
def test_a_fault_in_questions_is_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_questions(typed(tmp_path, name, text))


def test_a_hub_file_is_read_at_its_revision_and_then_from_the_cache(hub, monkeypatch):
    hub.files = {"main/set/q.txt": b"New?", "v1/set/q.json": b'["Old?"]'}
    assert read_questions(f"hf://datasets/{REPO}/set/q.txt") == ["New?"]
    assert read_questions(f"hf://datasets/{REPO}@v1/set/q.json") == ["Old?"]
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert read_questions(f"hf://datasets/{REPO}/set/q.txt") == ["New?"]
    with pytest.raises(InputError, match="cannot be reached"):
        read_questions(f"hf://datasets/{REPO}/other.txt")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (f"datasets/{REPO}/absent.txt", "no such file"),
        (f"datasets/{REPO}@v9/q.txt", "no such revision"),
        ("datasets/owner/absent/q.txt", "no such dataset"),
        (f"datasets/{REPO}/q.txt", "larger than the limit"),
        (f"{REPO}/q.txt", "write a Hub file as"),
    ],
)
def test_a_hub_fault_is_named_before_any_download(hub, monkeypatch, source, message):
    hub.files = {"main/q.txt": b"a" * 11}
    monkeypatch.setattr(records, "MAX_BYTES", 10)
    with pytest.raises(InputError, match=f"^hf://{source}: .*{message}"):
        read_questions(f"hf://{source}")
    assert not [r for r in hub.requests if r.method == "GET" and "/resolve/" in r.path]
