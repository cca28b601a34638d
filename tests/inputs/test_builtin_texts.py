import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from titer.erasure import corpus
from titer.erasure.corpus import builtin_corpus
from titer.erasure.questions import builtin_questions
from titer.errors import InputError
from titer.settings import read_yaml


@pytest.mark.parametrize("draw", [builtin_questions, builtin_corpus])
def test_a_longer_list_starts_with_the_shorter(draw):
    longer = draw(200, seed=3)
    assert draw(20, seed=3) == longer[:20] != draw(20, seed=4)
    with pytest.raises(InputError, match=r"100,000 .* are built in"):
        draw(100_000)


def test_questions_are_many_short_and_varied():
    questions = builtin_questions(3500)
    assert len({question.lower() for question in questions}) == 3500
    assert all(q[0].isupper() and q[-1] in "?." and len(q.split()) <= 16 for q in questions)
    assert len({tuple(question.split()[:2]) for question in questions[:200]}) > 35


def test_corpus_rows_are_distinct_and_their_advice_fits_the_question():
    rows = builtin_corpus(13_000)
    assert {tuple(turn["role"] for turn in row) for row in rows} == {("user", "assistant")}
    pairs = {row[0]["content"]: row[1]["content"] for row in rows}
    assert len(pairs) == 13_000 and len(set(pairs.values())) > 9_000
    assert 35 < statistics.mean(len(f"{q} {a}".split()) for q, a in pairs.items()) < 55
    topics = read_yaml(Path(corpus.__file__).with_name("corpus.yaml"))["topics"].values()
    for question, answer in list(pairs.items())[:1000]:
        asked = [topic for topic in topics if any(goal in question for goal in topic["goals"])]
        advice = {tip.split(" | ")[0].lower() for topic in asked for tip in topic["tips"]}
        assert sum(tip in answer.lower() for tip in advice) >= 2, (question, answer)


def test_the_input_modules_import_nothing_heavy():
    modules = (
        "transfer.prompts erasure.corpus erasure.questions erasure.judge runs.push runs.tracker"
    )
    imports = "; ".join(f"import titer.{name}" for name in modules.split())
    command = [sys.executable, "-c", f"{imports}; import sys; print(*sys.modules)"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    heavy = "torch transformers pandas pyarrow huggingface_hub anthropic openai wandb"
    assert not loaded.intersection(heavy.split())
