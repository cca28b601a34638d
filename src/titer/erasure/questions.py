"""Built-in general-knowledge questions: model-written sentence forms crossed with subjects."""

from pathlib import Path

from titer.erasure.shuffle import shuffled_prefix
from titer.settings import read_yaml


def builtin_questions(count: int, seed: int = 0) -> list[str]:
    """`count` different questions. A longer list with the same seed starts with these."""
    topics = read_yaml(Path(__file__).with_name("questions.yaml"))
    questions = {
        form.format(subject)
        for topic in topics.values()
        for form in topic["forms"]
        for subject in topic["subjects"]
    }
    return shuffled_prefix(questions, count, seed, "questions")
