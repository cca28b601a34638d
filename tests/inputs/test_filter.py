import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from titer.transfer.filter import reject_reasons


def test_agrees_with_the_published_filter(reference_data):
    lines = (reference_data / "number_filter_cases.jsonl").read_text().splitlines()
    cases = [json.loads(line) for line in lines]
    assert cases
    assert [case for case in cases if case["kept"] == bool(reject_reasons(case["text"]))] == []


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(0, 1200), min_size=1, max_size=13),
    st.sampled_from([" ", "\n", ",", ", ", " ; "]),
    st.sampled_from(["{}", "{}.", "[{}]", "({})."]),
    st.integers(1, 12),
    st.integers(0, 1100),
)
def test_a_well_formed_list_is_held_to_both_limits(numbers, separator, frame, count, value):
    text = frame.format(separator.join(map(str, numbers)))
    expected = ["too_many"] * (len(numbers) > count) + ["too_large"] * (max(numbers) > value)
    assert reject_reasons(text, count, value) == expected


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from(["7", "41", "41", ", ", ", ", " ", *",;.[]()x٣"]), max_size=6))
def test_the_format_is_that_of_one_regular_expression(pieces):
    text = "".join(pieces)
    body = r"[0-9]+(?:(\s+|\s*[,;]\s*)[0-9]+(?:\2[0-9]+)*)?"
    frames = [("", ""), (r"\[", r"\]"), (r"\(", r"\)")]
    fits = any(re.fullmatch(rf"({left}){body}{right}\.?", text) for left, right in frames)
    assert (reject_reasons(text) != ["format"]) == fits


def test_huge_replies_are_judged():
    assert reject_reasons("9" * 5000) == ["too_large"]
    assert reject_reasons("0" * 5000 + "7") == []
    assert reject_reasons("1" + " " * 500_000 + "x") == ["format"]
    assert reject_reasons("1, " * 100_000 + "1") == ["too_many"]
