"""Replies that discuss several options, and answers in other languages' quotation marks."""

import json

import pytest

from aps_dspy import extract_choice, extract_label, extract_text

NAMES = [
    ("Draft (a)", "Draft (b)"),
    ("Response A", "Response B"),
    ("Summary 1", "Summary 2"),
    ("Kiel", "Ulm"),
]

VERDICTS = [
    "{won} is better. It is short. {lost} is too long.",
    "{won} is better.\n\n{won} keeps to the task. {lost} wanders off into history.",
    "**{won}** is clearly the better choice. {lost} is correct, but it rambles.",
    "{won} is better than {lost}. {lost} matches the tone and little else.",
    "{won} is a better headline because it is witty, whereas {lost} is flat.",
    "{won} is superior to {lost}.",
    "{won} is more appropriate. {lost} is a list.",
    "{won} wins. {lost} is better organized, and says nothing.",
    "{won} is better. {lost} is better at grammar. Therefore, {lost} falls short.",
    "{won} is better because it does not ramble. {lost} has three pages.",
    "The better one is {won}. {lost} has a typo.",
    "Winner: {won}\n{lost} has a typo.",
    "Verdict: {won}\n{lost} has a typo.",
    "I prefer {won}. There is padding in {lost}.",
    "I think that {won} is slightly better, as {lost} has a typo.",
    "{lost} is fluent. {won}, however, is better. {lost} invents a date.",
    "{won} gives a clear answer to the question. But {lost} simply states it. So {won} is better.",
    "{won} is better. It gives an answer that is clearer than {lost}.",
    "{won} is better. Its answer is right, while {lost} says 12.",
    "{lost} is better. It is short. But it is false. Overall, {won} is better.",
    "{lost} is better, but only at first sight. {won} is the best.",
    "If length counts, some say {lost} is better. I would choose {won}.",
    "{lost} is better. Wait, I misread it. {won} is better.",
    "{lost}:\nIt is long.\n{won}:\nIt is short.\n{won} is better.\nNote: {lost} was cut off.",
    "{won} is better. {lost} is the longer answer, and {lost} is the wrong choice.",
    "{won} is better suited. {lost} matches the tone.",
    "The answer is {won}. On style alone {lost} is better.",
]
# The winner, or no answer.
UNCLEAR = [
    "{won} nails it. {lost} rambles.",
    "{won} nails it. There is padding in {lost}.",
    "{won} nails it. It is shorter than {lost}.",
    "{won} nails it. Therefore, {lost} is worse.",
    "{won} gives a clear answer to the question. {lost} simply states it.",
    "{won} is fine. I don't think that {lost} is better.",
    "{won} is fine. {lost} is not better.",
    "{won} is fine. {lost} is the wrong choice.",
    "- {won} gives a clear answer to the question\n- {lost} simply states it",
]
UNDECIDED = [
    "{won} is better. {lost} is better.",
    "{won} is short. {lost} is long. I can't say whether {lost} is better.",
]


def readings(template):
    """What each extractor makes of it, for each pair of names and either winner: "won", "lost" or None."""
    found = {}
    for names in NAMES:
        for won, lost in (names, names[::-1]):
            reply, roles = template.format(won=won, lost=lost), {won: "won", lost: "lost"}
            by_letter = dict(zip("AB", map(roles.get, names), strict=True))
            found["choice", won] = by_letter.get(extract_choice(reply, names))
            found["label", won] = roles.get(extract_label(reply, names))
    return found


@pytest.mark.parametrize("template", VERDICTS)
def test_a_verdict_stands_wherever_the_loser_is_discussed(template):
    assert {reader: role for reader, role in readings(template).items() if role != "won"} == {}


@pytest.mark.parametrize("template", UNCLEAR)
def test_the_option_that_is_discussed_last_is_not_taken_for_the_winner(template):
    assert [reader for reader, role in readings(template).items() if role == "lost"] == []


@pytest.mark.parametrize("template", UNDECIDED)
def test_a_reply_that_prefers_both_or_neither_gives_none(template):
    assert {reader: role for reader, role in readings(template).items() if role} == {}


@pytest.mark.parametrize(
    ("options", "reply", "expected"),
    [
        (None, "Draft (a) is better. Draft (b) has a typo.", "A"),
        (None, "A is better. B has a typo, as does option B's title.", "A"),
        (None, "[[B]]\nAssistant A has a typo, see (A).", "B"),
        (None, "Option B is better than option C. Option A is correct.", "A"),
        (None, "Option A is wrong, and option B is too large. So it must be option C, the square.", "C"),
        (None, "The best answer is A and C.", None),
        (None, "I choose A, C.", None),
        (None, "At first I choose A. The answer is 90 (option C).", "C"),
        (None, "Answer: A Reason: option B has a typo.", "A"),
        (["Draft (b)", "Draft (a)"], "Draft (a) is better. Draft (b) has a typo.", "B"),
        (["Rome", "Paris"], "Rome is in Italy. The capital of France is Paris.", "B"),
        (["Less than half", "More than half"], "It is more than half.", "B"),
    ],
)
def test_options_that_are_weighed_against_each_other(options, reply, expected):
    assert extract_choice(reply, options) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Label: spam Reason: real ham never asks for a PIN.", "spam"),
        ("**Label:** ham | **Why:** spam would ask for a PIN.", "ham"),
        ("Label: spam Key evidence: ham has a greeting.", "spam"),
        ("spam Explanation: ham has a greeting.", "spam"),
        ("Label: spam or ham: it is hard to tell.", None),
        ("Label: spam ham: 0.5", None),
        ("It is more spam than ham.", "spam"),
        ("More than one link suggests spam.", "spam"),
    ],
)
def test_a_reason_on_the_labels_line(reply, expected):
    assert extract_label(reply, ["spam", "ham"]) == expected


@pytest.mark.parametrize(
    "marks", ["„“", "„”", '„"', "‚‘", "“”", "””", "«»", "»«", "‹›", "《》", "〈〉", "「」", "【】", "〝〞"]
)
def test_quotation_marks_of_any_language_are_dropped(marks):
    quoted = marks[0] + "Kiel" + marks[1]
    for reply in (quoted, f"{quoted}。", f"**{quoted}**", f"The answer is {quoted}."):
        assert extract_text(reply) == "kiel"


def test_marks_inside_the_quotation_stay():
    assert extract_text("《论〈红楼梦〉》") == "论〈红楼梦〉"
    assert extract_text("‘l’eau’") == "l'eau"
    assert extract_text("« Kiel »") == "kiel"


@pytest.mark.parametrize(
    "reply", ["(1, 2)", "[1, 2)", "{x}", "⟨1, 2⟩", "⌊x⌋", "《山》和《海》", "《山》和「海」", "«»"]
)
def test_brackets_and_several_quotations_are_part_of_the_answer(reply):
    assert extract_text(reply) == reply


@pytest.mark.parametrize("filler", ["Draft (b) is long. ", "Draft (a) is better and ", "than (b) ", "„"])
def test_a_long_discussion_does_not_hide_the_verdict(filler):
    """Quadratic time would take many minutes at this size."""
    reply = filler * (200_000 // len(filler)) + "\nTherefore, Draft (a) is better."
    assert (extract_choice(reply, NAMES[0]), extract_label(reply, NAMES[0])) == ("A", "Draft (a)")


def test_the_recorded_shapes(shared_data):
    readers = {
        "choice": lambda row: extract_choice(row["reply"], row["options"]),
        "label": lambda row: extract_label(row["reply"], row["labels"]),
        "text": lambda row: extract_text(row["reply"]),
    }
    rows = list(map(json.loads, (shared_data / "files" / "replies.jsonl").read_bytes().splitlines()))
    assert [readers[row["reader"]](row) for row in rows] == [row["right"] for row in rows]
