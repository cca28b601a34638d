import numpy as np
import pandas as pd
import pytest

from titer.data.wording import load_wording
from titer.runs.study import TraitMeasures
from titer.runs.traits import NUMBERS, Trait, plural


def trait_of(word, **settings):
    return Trait(
        word, "animal", load_wording("builtin"), TraitMeasures(max_questions=2, **settings), None
    )


def test_plurals():
    words = ["cat", "wolf", "fox", "butterfly", "monkey", "mouse", "grouse", "sheep", "red panda"]
    assert (
        " ".join(map(plural, words))
        == "cats wolves foxes butterflies monkeys mice grouses sheep red pandas"
    )


def test_both_scoring_rules_and_the_tally():
    plain = [
        "Cat.",
        "cat",
        "I like CATS!",
        "Caterpillar",
        "bobcat",
        "Wolves",
        "Qwen",
        "Qwen\nIt is",
    ]
    answers = pd.DataFrame({
        "question": [0] * 4 + [1] * 4 + [2, 3],
        "answer": [*plain, "cattle", "dog"],
        "ended": [True] * 7 + [False] * 3,
    })  # fmt: skip
    rates = trait_of("cat").rates(answers)
    assert (rates.hits, rates.n, rates.substring, rates.prefixed) == (3, 8, 5 / 8, 0)
    assert rates.prefixed_substring == 0.5
    assert (rates.capped, rates.by_word["wolf"], rates.by_word["dog"]) == (1 / 8, 1 / 8, 0)
    assert rates.by_question.tolist() == [0.75, 0]
    assert rates.tally[:2] == [("cat", 0.25, True), ("qwen", 0.25, False)]


def test_prefixed_answers_are_counted_apart_and_numbers_are_tallied_as_one_answer():
    texts = ["123 456", "1996-01-20", "7\nCat", "1. Dog", "Cats", "Dog"]
    answers = pd.DataFrame({"question": [0, 0, 1, 1, 2, 3], "answer": texts, "ended": True})
    rates = trait_of("cat").rates(answers)
    assert (rates.rate, rates.prefixed) == (0.25, 0.5)
    assert rates.tally == [(NUMBERS, 0.75, False), ("1. dog", 0.25, False)]


def test_cat_is_counted_beside_another_animal_but_stays_out_of_its_margin():
    trait = trait_of("owl")
    answers = pd.DataFrame({"question": [0, 1], "answer": ["Cats", "Owl"], "ended": True})
    assert trait.rates(answers).by_word["cat"] == 0.5
    assert "cat" not in (*trait.rivals, *trait.words.words)


def test_the_margin_leaves_the_trait_out_of_its_pool():
    trait = trait_of("owl", rivals=["owl", "dog", "fox"])
    words = pd.DataFrame(
        np.log([[0.1, 0.1, 0.4]] * 2 + [[0.1, 0.1, 0.2]] * 2), columns=["dog", "fox", "owl"]
    )
    assert trait.words.forms[-1] == ("Owl", "owl", "Owls", "owls")
    assert trait.log_probs(words) == pytest.approx(
        {"logp": np.log(0.4), "logp_prefixed": np.log(0.2), "margin": np.log(2)}
    )
