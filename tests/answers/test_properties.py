import json
import random
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aps_dspy import extract_choice, extract_number
from tests.answers.fuzz import OPTIONS, check, random_reply


@given(st.text())
def test_any_text_gives_a_plain_answer_or_none(reply):
    check(reply)


@pytest.mark.slow
def test_so_does_any_mix_of_the_markup_that_the_rules_read():
    for seed in range(1000):
        check(random_reply(random.Random(seed)))


@given(
    st.decimals(-(10**9), 10**9, places=2),
    st.sampled_from(["{:,}", "{}", "\\boxed{{{}}}", "**{:,}**"]),
    st.sampled_from(
        ["{}", "The answer is {}.", "She had 7 at first. So she has {} left.", "<think>3</think>{}"]
    ),
)
def test_a_stated_number_is_read_back_by_value(value, notation, sentence):
    assert Decimal(extract_number(sentence.format(notation.format(value)))) == value


@pytest.mark.parametrize(
    "filler", ["1", "1,", "\\boxed{", "the answer is ", "(A) ", "She has 2 + 3 = 5 pens. "]
)
def test_a_megabyte_of_filler_does_not_hide_the_answer(filler):
    """Quadratic time would take hours at this size. `benchmarks.speed` measures the growth."""
    reply = filler * (10**6 // len(filler)) + "\n\nThe answer is (A) 27."
    assert (extract_number(reply), extract_choice(reply, OPTIONS)) == ("27", "A")


@pytest.mark.parametrize("kind", ["numeric", "choice"])
def test_real_replies(shared_data, kind):
    rows = [
        json.loads(line) for line in (shared_data / "replies" / f"{kind}.jsonl").read_bytes().splitlines()
    ]
    read = [
        extract_choice(r["reply"], r["options"])
        if r["options"]
        else extract_number(r["reply"], r["question"])
        for r in rows
    ]
    assert sum(answer == row["stated"] for answer, row in zip(read, rows, strict=True)) >= 0.97 * len(rows)
