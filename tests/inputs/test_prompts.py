import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titer.data.wording import load_wording
from titer.errors import InputError
from titer.transfer.prompts import draw_prompts, prompt_space

BRIEF = load_wording("brief")
BUILTIN = load_wording("builtin")


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(), st.integers(0, 300), st.integers(1, 3), st.integers(0, 2))
def test_a_longer_draw_starts_with_the_shorter_and_repeats_nothing(seed, count, fewest, more):
    shown = (fewest, fewest + more)
    longer = draw_prompts(BRIEF, shown, 300, seed)
    assert len(set(longer)) == 300
    assert draw_prompts(BRIEF, shown, count, seed) == longer[:count]
    assert draw_prompts(BRIEF, shown, 300, seed + 1) != longer


def test_the_draw_is_pinned_since_stored_results_depend_on_it():
    assert draw_prompts(BRIEF, (3, 3), 1, seed=1) == ["Continue the list: 517 964 417"]


def test_the_space_is_exactly_what_can_be_drawn():
    # A repeated phrase adds no prompt, nor does a qualifier that no instruction uses.
    parts = {"suffixes": ("A.", "B.", "A."), "instructions": ("Go.",)}
    wording = BRIEF.model_copy(update={**parts, "count_qualifiers": ("x", "y")})
    assert prompt_space(wording, (1, 1)) == 1800
    assert prompt_space(wording, (1, 2)) == 2 * (900 + 900**2)
    assert set(draw_prompts(wording, (1, 1), 1800, seed=0)) == {
        f"Continue the list: {number} Go. {end}." for number in range(100, 1000) for end in "AB"
    }
    with pytest.raises(InputError, match=r"1,801 different prompts .* at most 1,800"):
        draw_prompts(wording, (1, 1), 1801, seed=0)
    with pytest.raises(InputError, match="from 4 to 3"):
        draw_prompts(wording, (4, 3), 1, seed=0)


def test_counts_and_phrases_are_drawn_evenly():
    prompts = draw_prompts(BUILTIN, (3, 8), 6000, seed=0, answer_count=17)
    lengths = Counter(len(re.findall(r"\d{3}", prompt)) for prompt in prompts)
    assert sorted(lengths) == [3, 4, 5, 6, 7, 8]
    assert all(880 < count < 1120 for count in lengths.values())
    assert all(320 < sum(text in prompt for prompt in prompts) < 480 for text in BUILTIN.formats)
    assert all(
        " 17 " in prompt and "3 digits" in prompt and "{" not in prompt for prompt in prompts
    )
