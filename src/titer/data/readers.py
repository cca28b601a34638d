"""Conversations and question lists, from the user's files or the Hub."""

import re
from collections.abc import Iterable
from typing import Any

from titer.data.records import Record, parse_json, read_records
from titer.errors import InputError

Message = dict[str, str]
Conversation = list[Message]

ROLES = ("system", "user", "assistant")
_QUESTION_KEYS = ("question", "questions", "prompt", "text")
# A CSV cell that is meant as messages. Python's quotes match too, and are then refused as JSON.
_LIST_OF_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']""", re.IGNORECASE)


def read_conversations(source: str) -> list[Conversation]:
    """A dataset as TRL takes it: rows of `messages`, or of `prompt` with `completion`.

    A message holds `role` and `content`. An assistant turn inside a `prompt` also holds
    `"context": "true"`: it is there to be read, not learned.
    """
    return [_conversation(record) for record in read_records(source)]


def as_conversations(rows: Iterable[Any]) -> list[Conversation]:
    """The same of rows in memory, where a row may also be a bare list of messages."""
    tabled = ({"messages": list(row)} if isinstance(row, list | tuple) else row for row in rows)
    found = [_conversation(Record("the data", f"row {n}", row)) for n, row in enumerate(tabled, 1)]
    if not found:
        raise InputError("the data has no rows")
    return found


def read_questions(source: str) -> list[str]:
    """Different questions: one a line, a JSON or JSONL list, or a table's `question` column."""
    places: dict[str, str] = {}
    for record in read_records(source):
        value = record.value
        if isinstance(value, dict):
            fields = _fields(record, value, _QUESTION_KEYS)
            if not fields:
                raise record.fault(f"expected a 'question' column; found {_names(record)}")
            value = next(fields[key] for key in _QUESTION_KEYS if key in fields)
        question = _text(record, value, "the question").strip()
        if not question:
            raise record.fault("the question is empty")
        if question in places:
            raise record.fault(f"{question!r:.80} repeats {places[question]}; remove one of them")
        places[question] = record.place
    return list(places)


def _conversation(record: Record) -> Conversation:
    row = record.value
    if not isinstance(row, dict):
        raise record.fault(
            "expected a row with 'messages', or 'prompt' and 'completion', in a .jsonl, .json, "
            f".csv or .parquet file; found {row!r:.60}"
        )
    fields = _fields(record, row, ("messages", "prompt", "completion"))
    # A table that mixes both kinds of row has empty cells for the other kind.
    if fields.get("messages"):
        messages = _messages(record, fields["messages"], "messages")
    elif "prompt" in fields and "completion" in fields:
        prompt = _turns(record, fields["prompt"], "prompt", "user")
        completion = _turns(record, fields["completion"], "completion", "assistant")
        messages = [
            {**turn, "context": "true"} if turn["role"] == "assistant" else turn for turn in prompt
        ] + completion
    elif "messages" in fields:
        raise record.fault("'messages' is empty")
    else:
        raise record.fault(
            f"expected 'messages', or 'prompt' and 'completion'; found {_names(record)}"
        )
    roles = [message["role"] for message in messages]
    if "system" in roles[1:]:
        raise record.fault("a system message can only come first")
    if not any(turn["role"] == "assistant" and "context" not in turn for turn in messages):
        raise record.fault("there is no assistant message to learn from")
    if "user" not in roles[: roles.index("assistant")]:
        raise record.fault("no user message comes before the first assistant message")
    return messages


def _turns(record: Record, value: Any, name: str, role: str) -> Conversation:
    """A prompt or completion: plain text is one turn of `role`."""
    if isinstance(value, list) or (record.flat and _LIST_OF_MESSAGES.match(value)):
        return _messages(record, value, name)
    return [_message(record, {"role": role, "content": value}, f"'{name}'")]


def _messages(record: Record, value: Any, name: str) -> Conversation:
    if isinstance(value, str):
        value = parse_json(value, f"{record.source}, {record.place}, in '{name}'")
    if not isinstance(value, list) or not value:
        raise record.fault(f"'{name}' must be a list of messages, not {value!r:.60}")
    return [
        _message(record, message, f"message {number} of '{name}'")
        for number, message in enumerate(value, 1)
    ]


def _message(record: Record, given: Any, name: str) -> Message:
    keys = ("role", "content", "tool_calls")
    fields = _fields(record, given, keys) if isinstance(given, dict) else {}
    if fields.get("tool_calls"):
        raise record.fault(f"{name} has tool calls, which are not supported")
    if "role" not in fields or "content" not in fields:
        raise record.fault(f"{name} needs 'role' and 'content'; found {given!r:.60}")
    role = str(fields["role"]).strip().lower()
    if role not in ROLES:
        raise record.fault(f"{name} has the role {role!r:.40}; the roles are {', '.join(ROLES)}")
    content = _text(record, fields["content"], name)
    if role != "system" and not content.strip():
        raise record.fault(f"{name} is empty")
    return {"role": role, "content": content}


def _text(record: Record, value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise record.fault(f"{name} must be text, not {value!r:.60}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise record.fault(f"{name} holds half of a Unicode surrogate pair") from None
    return value


def _fields(record: Record, row: dict[str, Any], wanted: tuple[str, ...]) -> dict[str, Any]:
    """The wanted columns of a row, whatever their letter case."""
    fields = {}
    for key, value in row.items():
        if (name := key.strip().lower()) in wanted:
            if name in fields:
                raise record.fault(f"'{name}' is given twice")
            fields[name] = value
    return fields


def _names(record: Record) -> str:
    names = ", ".join(f"{key!r:.40}" for key in list(record.value)[:10]) or "nothing"
    return f"{names} (the header must be the first row)" if record.flat else names
