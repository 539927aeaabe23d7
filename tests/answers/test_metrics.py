from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from types import SimpleNamespace

import dspy
import pytest

from aps_dspy import APSError
from aps_dspy.answers import (
    EXTRACTORS,
    choice_match,
    extract_label,
    extract_math,
    gold_number,
    label_match,
    math_match,
    number_match,
    set_match,
    text_match,
    verifier,
)
from aps_dspy.answers.reader import AnswerReader

METRICS = [number_match, choice_match, label_match, math_match, text_match]


class Mood(Enum):
    GOOD = "positive"


def grade(metric, gold, reply, **inputs):
    return metric(dspy.Example(answer=gold, **inputs), dspy.Prediction(answer=reply))


@pytest.mark.parametrize(
    ("gold", "reply"),
    [
        (1024, r"\boxed{2^{10}}"),
        (120, r"\boxed{5!}"),
        ("9:15", "The answer is 9:15 AM."),
        ("9:15", "09:15"),
        ("2:00 pm", "It ends at 2 P.M."),
        ("2", "It ends at 2:00 pm."),
        ("1/7", "0.142857142857"),
        ("0.142857142857", "1/7"),
        ("0.30000000000000004", "0.3"),
        (0.3, "0.30000000000000004"),
        ("0.6666666666666666", "2/3"),
        ("2/3", "0.666666"),
        ("36.363636", r"\frac{400}{11}"),
        ("3.33333333333333", "3.33"),
        (2 / 3, "About 0.667."),
        ("042", "The answer is 42."),
        ("11 (pears)", "There are 11."),
        ("1e-3", ".001"),
        (1e-05, "0.00001"),
        ("3 + 4 = 7\n#### 7", "7"),
    ],
)
def test_the_same_number_is_right(gold, reply):
    assert grade(number_match, gold, reply)


@pytest.mark.parametrize(
    ("gold", "reply"),
    [
        (2, r"\boxed{2^{10}}"),
        (5, r"\boxed{5!}"),
        (37, r"\boxed{\pm 37}"),
        (7, r"\boxed{7, 11, 13}"),
        ("7, 11", "7, 13"),
        (3, "The answer is 3:4."),
        ("9:15", "9:45"),
        (9, "9:45"),
        ("9:15 am", "9:15 p.m."),
        ("2:00 pm", "2:00 am"),
        ("2 pm", "2 a.m."),
        ("2024-02-01", "2024-03-01"),
        (0, "1/3000000"),
        ("3.33333333333333", "3"),
        ("3.33333333333333", "3.3"),
        ("3.33333333333333", "3.34"),
        ("3.33333333333333", "3.3300"),
        ("3.33", "3.333"),
        ("1/3", "0.33"),
        ("0.1234567891", "0.1234567892"),
        ("0.1234567892", "0.1234567891"),
        ("0.0000001", "0.0000002"),
        ("1234567890123456789", "1234567890123456788"),
        ("N/A", "N/A"),
    ],
)
def test_a_number_that_only_matches_in_part_is_wrong(gold, reply):
    assert not grade(number_match, gold, reply)


def test_a_gold_number_is_one_number_and_a_unit():
    numbers = {"042": "42", "$1,200": "1200", "11 (pears)": "11", "1e-3": "0.001", "So 7.\n#### 7": "7"}
    assert {text: gold_number(text) for text in numbers} == numbers
    others = [
        "9:15",
        "9:00",
        "3:4",
        "2024-02-01",
        "7, 11",
        "N/A",
        "Apollo 11",
        "2x",
        r"2\pi",
        "1,5",
        "one",
        "",
    ]
    assert [text for text in others if gold_number(text)] == []


@pytest.mark.parametrize(
    ("gold", "reply"),
    [
        ("positive", "<think></think>positive"),
        ("Paris", "**Paris**"),
        ("Paris", "**Paris**."),
        ("Paris", '"Paris!"'),
        ("Paris", "```\nParis\n```"),
        ("Paris", r"$\boxed{\text{Paris}}$"),
        ("Paris", "It is on the Seine. <answer>Paris</answer>"),
        ("Paris", '{"answer": "Paris"}'),
        ("Paris", "It is on the Seine.\n**Answer:** Paris"),
        ("Paris", "The answer is Paris."),
        ("Paris", "Answer: Paris\nExplanation: it is on the Seine."),
        ("東京", "東京。"),
        ("Zürich", "Zu\u0308rich"),
        ("ABC", "ＡＢＣ"),
        ("__init__", "`__init__`"),
        ("positive", Mood.GOOD),
        (Mood.GOOD, "Positive"),
        (0, 0),
        (False, "false"),
        (["a", "b"], ["a", "b"]),
        ('["a", "b"]', ["a", "b"]),
        ({"a": 1, "b": {"c": "X", "d": 2}}, {"b": {"d": 2.0, "c": "x"}, "a": 1}),
        ({"a": True, "b": None}, '```json\n{"b":null,"a":true}\n```'),
        ('{"a": 1, "b": 2}', {"b": 2, "a": 1}),
        ([{"a": 1, "b": 2}], [{"b": 2, "a": 1}]),
        ({0, 8}, {8, 0}),
        ({"a": {0, 8}}, {"a": {8, 0}}),
        ({"a", "b"}, ["b", "a"]),
        (["b", "a"], frozenset("ab")),
    ],
)
def test_the_same_text_is_right(gold, reply):
    assert grade(text_match, gold, reply)


@pytest.mark.parametrize(
    ("gold", "reply"),
    [
        ("007", "7"),
        ("C", "C++"),
        ("22", "2²"),
        ("5", "5!"),
        ("Zurich", "Zürich"),
        ("__init__", "init"),
        ("Paris", "Not Paris"),
        ("Paris", "**Paris** or **Lyon**"),
        ("Paris", "I doubt that the answer is Paris."),
        ("Paris", "The wrong answer is Paris."),
        ("Paris", "<think>Paris"),
        ("", ""),
        (["a", "b"], ["a"]),
        (["a", "b"], ["b", "a"]),
        ('["a", "b"]', '["b", "a"]'),
        ({"a", "b"}, {"a"}),
        ({"a": 1, "b": 2}, {"a": 2, "b": 1}),
        ({"a": 1}, {"a": 1, "b": 2}),
        ("[]", "[" * 2000),
    ],
)
def test_other_text_is_wrong(gold, reply):
    assert not grade(text_match, gold, reply)


INTENTS = ["address", "cancel", "refund", "terms and fees"]


@pytest.mark.parametrize("labels", [None, INTENTS])
@pytest.mark.parametrize(
    ("gold", "reply", "is_right"),
    [
        (["cancel", "refund"], ["Refund", "cancel"], True),
        (["cancel", "refund"], "Refund and cancel.", True),
        (["cancel", "refund"], "<think>address?</think>Intents:\n- **refund**\n- cancel", True),
        (["cancel", "refund"], "Here they are: ['refund', 'cancel']", True),
        (["cancel", "refund"], '{"intents": ["refund", "cancel"]}', True),
        ('["cancel", "refund"]', "[refund, cancel]", True),
        (["cancel", "terms and fees"], "terms and fees, cancel", True),
        ([], "None.", True),
        ([], "[]", True),
        (["cancel", "refund"], "cancel", False),
        (["cancel", "refund"], "cancel, refund, address", False),
        (["cancel", "refund"], "cancel, refund, praise", False),
        (["cancel", "refund"], '["cancel", "refund", "praise"]', False),
        (["cancel", "refund"], "cancel, not refund", False),
        ([], "", False),
        ([], "I can't tell.", False),
    ],
)
def test_a_set_needs_all_its_items_in_any_order(labels, gold, reply, is_right):
    assert grade(set_match, gold, reply, labels=labels) == is_right


def test_a_set_is_found_in_a_sentence_by_its_labels_or_options():
    replies = ["They want to cancel, and ask for a refund.", "refund, cancel\n\nThe address is fine."]
    assert all(grade(set_match, ["cancel", "refund"], reply, labels=INTENTS) for reply in replies)
    options = ["A)oak", "B)fir", "C)yew"]
    grades = [grade(set_match, ["B", "C"], reply, options=options) for reply in ("C, B", "yew and fir", "B")]
    assert grades == [True, True, False]


@pytest.mark.parametrize(
    ("metric", "one", "other"),
    [(set_match, ["a", "b"], "B, a"), (text_match, {"a": 1, "b": 2}, '{"b": 2, "a": 1}')],
)
def test_answers_in_another_order_vote_together(metric, one, other):
    reader = AnswerReader(extractor=metric.extractor)
    votes = {reader.read(dspy.Prediction(answer=answer), {}) for answer in (one, other)}
    assert len(votes) == 1 and None not in votes


SPAM = ["spam", "not spam"]
MOODS = ["positive", "very positive", "negative", "neutral"]


@pytest.mark.parametrize(
    ("labels", "reply", "expected"),
    [
        (SPAM, "Spam.", "spam"),
        (SPAM, "Not spam", "not spam"),
        (SPAM, "This is **not** spam.", "not spam"),
        (SPAM, "It isn't a spam message.", "not spam"),
        (SPAM, "non-spam", "not spam"),
        (SPAM, "It has no greeting, so it is spam.", "spam"),
        (SPAM, "Spam or not spam", None),
        (SPAM, "I can't tell whether it is spam.", None),
        (SPAM, "I don't think that this is spam.", None),
        (SPAM, "Spam: no", None),
        (SPAM, "Is it spam?", None),
        (SPAM, "I would not classify this as spam.", None),
        (["spam", "ham"], "not spam", None),
        (["spam", "ham"], "There is no evidence at all that this is spam.", None),
        (["spam", "ham"], "Nothing in the message suggests spam.", None),
        (["spam", "ham"], "It lacks the hallmarks of spam.", None),
        (["spam", "ham"], "I doubt it is spam.", None),
        (["spam", "ham"], "spam: 0", None),
        (["spam", "ham"], "There is no doubt it's spam.", "spam"),
        (["spam", "ham"], "It is **spam** or ham.", None),
        (["spam", "ham"], "spam\nham", None),
        (MOODS, "positive: 0.1, negative: 0.8", None),
        (MOODS, "The review is **negative**. One word looks positive, but is sarcasm.", "negative"),
        (MOODS, "The start is positive, but the negative ending weighs more.", None),
        (MOODS, "She did not like it and the tone is negative.", "negative"),
        (["account", "billing"], "The account was charged twice.\n\nbilling", "billing"),
        (["account", "billing"], "This is a billing issue: the account was charged twice.", "billing"),
        (["World", "Sports"], "Category: Sports (World Cup)", "Sports"),
        (["false", "true"], "Yes, it is.", "true"),
        (["false", "true"], "Yes, the statement is false.", "false"),
        (["false", "true"], "That's not true.", "false"),
        (["false", "true"], "This is not true or false.", None),
        (MOODS, "It uses **positive** words; the review is negative.", None),
        (["no", "yes"], "False", "no"),
        (["no", "yes"], "No it isn't.", "no"),
        (["spam", "ham"], "It looks like spam. But it is not spam.", None),
        (["spam", "ham"], "It looks like spam, but it is not spam.", None),
        (["spam", "ham"], "It is ham, not spam.", "ham"),
        (["spam", "ham"], "A spammer in Birmingham.", None),
        (MOODS, "<think>negative?</think>The review is very positive.", "very positive"),
        (MOODS, "Sentiment: Negative\nIt starts on a positive note.", "negative"),
        (MOODS, '{"label": "neutral", "why": "a little positive"}', "neutral"),
        (MOODS, "Negative. The one positive remark is sarcasm.", "negative"),
        (MOODS, "One part is positive and one negative. Overall, it is neutral.", "neutral"),
        (MOODS, "It is neither positive nor negative.", None),
        (MOODS, "positive, negative", None),
        (MOODS, "Positive: 0.2\nNegative: 0.8", None),
        (MOODS, "Positive. Wait, it is sarcasm, so negative.", "negative"),
        (["card_arrival", "lost_card"], "This is about card arrival.", "card_arrival"),
        (["account", "billing"], "Category: billing (a charge on the account)", "billing"),
        (["yes", "no"], "Yes, there is no doubt.", "yes"),
        (["yes", "no"], "No, it is not.", "no"),
        (["yes", "no"], "I have no idea.", None),
        (["yes", "no"], "yes/no", None),
        (["yes", "no"], "Yes, no", None),
        (["C", "C++"], "It is written in C++.", "C++"),
        ([0, 1], "Label: 1", "1"),
        ([0, 1], "0.1", None),
        (["正面", "负面"], "这条评论是正面的。", "正面"),
        (["正面", "负面"], "这不是正面的。", None),
    ],
)
def test_a_label_is_read_only_where_it_is_plainly_stated(labels, reply, expected):
    assert extract_label(reply, labels) == expected
    for label in labels:
        assert grade(label_match, label, reply, labels=labels) == (str(label) == expected)


EQUAL_MATH = [
    ("204", r"So $n = \boxed{204}$."),
    ("042", "So there are 42 ways."),
    (r"\frac{1}{2}", "The answer is 0.5."),
    (r"\frac{\sqrt{2}}{2}", r"[THINK]\boxed{1}[/THINK]It is \boxed{\dfrac{1}{\sqrt2}}."),
    (r"We get $\boxed{x^2+2x+1}$.", "The final answer is $(x+1)^2$. I hope it is correct."),
    (r"2\sqrt{3}", "2*sqrt(3)"),
    (r"3\pi", "The radius is 3.\nSo the area is \\(3\\pi\\) square units."),
    ("1024", "2^10"),
    ("1, 2", r"\boxed{2} and \boxed{1}"),
    (r"\left( 3, \frac{\pi}{2} \right)", r"\boxed{(3,\pi/2)}"),
    ("52_8", r"\boxed{52_{8}}"),
    (r"90^\circ", r"\boxed{90}"),
    ("5", r"\boxed{x = 5}"),
    (r"\text{Evelyn}", "The answer is Evelyn."),
    (r"10,\!080", r"\boxed{10080}"),
    (r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}", r"\boxed{\begin{bmatrix}1\\2\end{bmatrix}}"),
]
OTHER_MATH = [
    ("2", r"\boxed{2^{10}}"),
    ("5", r"\boxed{5!}"),
    ("37", r"\boxed{\pm 37}"),
    ("7", r"\boxed{7, 11, 13}"),
    ("13", "The answer is $7$ or $13$."),
    ("2", r"\boxed{2} or \boxed{3}"),
    ("3", "The answer is 3:4."),
    ("2", r"\boxed{2\pi}"),
    ("2", r"\boxed{2m}"),
    ("2", r"\boxed{2 \oops{3}}"),
    ("2", r"\boxed{2} No: \boxed{\frac{2}{"),
    ("2", "It is not $2$."),
    ("2", r"<think>\boxed{2}"),
    ("3", r"\boxed{1 2}"),
    ("2", r"\boxed{2\text{ million}}"),
    ("5", "I cannot solve for $5$."),
    ("4", "The answer is 4. Wait, I made a mistake. It is 5."),
    ("(1,2)", r"\boxed{(2,1)}"),
    ("[1,2)", r"\boxed{[1,2]}"),
    (r"\frac{1}{2^{99}}", r"\boxed{\frac{1}{2^{98}}}"),
    ("52_8", r"\boxed{52_9}"),
    ("52", r"\boxed{52_8}"),
    ("52_8", r"\boxed{52}"),
    ("2", r"\boxed{2 \text{ hours } 3 \text{ minutes}}"),
    ("2", r"\boxed{2\text{ thousand}}"),
    ("5", r"\boxed{2 \quad 3}"),
    ("4:30", r"\boxed{2:15}"),
    (r"\text{east}", r"\boxed{seat}"),
]


@pytest.mark.parametrize(("gold", "reply"), EQUAL_MATH + OTHER_MATH)
def test_expressions_are_compared_whole(gold, reply):
    assert grade(math_match, gold, reply) == ((gold, reply) in EQUAL_MATH)
    assert grade(math_match, gold, gold)


def test_equal_expressions_cast_one_vote():
    halves = [
        r"\boxed{\frac{2}{4}}",
        "0.5",
        r"\boxed{2^{-1}}",
        "The answer is $x = 1/2$.",
        "So $p = 1 - q = 0.5$.",
    ]
    assert set(map(extract_math, halves)) == {"1/2"}
    assert extract_math(r"\boxed{\sqrt{8}}") == extract_math(r"$2\sqrt2$") != extract_math(r"\boxed{\sqrt2}")
    assert extract_math("First we find $x$, and then we") is None


def test_a_tower_of_powers_is_wrong_and_grading_goes_on(monkeypatch):
    with ThreadPoolExecutor(1) as worker:
        with monkeypatch.context() as patch:
            patch.setattr(verifier, "SECONDS_PER_REQUEST", 0.2)
            assert not worker.submit(grade, math_match, "1", r"\boxed{9^{9^{9^{9^{9}}}}}").result()
        assert worker.submit(grade, math_match, "3", r"\boxed{\sqrt{9}}").result()


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_takes_a_list_and_a_label_of_any_name(metric):
    first, second, wrong = "ABC" if metric is choice_match else "123"
    assert [grade(metric, [first, second], reply) for reply in (first, second, wrong)] == [True, True, False]
    assert grade(metric, first, f"[THINK]{wrong}[/THINK]**{first}**")
    assert not grade(metric, [], first) and not grade(metric, first, None)

    example = dspy.Example(text="?", total=first)
    for gold in (example, example.with_inputs("text"), {"total": first}, SimpleNamespace(total=first)):
        assert metric(gold, dspy.Prediction(total=first, note=wrong))
    with pytest.raises(APSError, match="labels are: low, high"):
        metric(dspy.Example(text="?", low=1, high=2).with_inputs("text"), dspy.Prediction(answer=first))


@pytest.mark.parametrize("metric", [*METRICS, set_match])
def test_a_saved_selector_can_name_every_extractor(metric):
    assert EXTRACTORS[metric.extractor.__name__] is metric.extractor


@pytest.mark.parametrize("extractor", [None, str.title, text_match.extractor])
def test_votes_leave_out_thoughts(extractor):
    def vote(reply):
        return AnswerReader(extractor=extractor).read(dspy.Prediction(answer=reply), {})

    assert vote("<think>Lyon?</think>Paris") == vote("[THINK]Nice?[/THINK] Paris") == vote("Paris")
    assert vote("<think>Paris") is None
    assert vote("007") != vote("7")


def test_votes_leave_out_markup_and_are_given_the_labels():
    assert AnswerReader().read(dspy.Prediction(answer="**Paris**"), {}) == "Paris"
    reader = AnswerReader(extractor=extract_label)
    assert reader.read(dspy.Prediction(answer="It isn't spam."), {"labels": SPAM}) == "not spam"
    assert reader.read(dspy.Prediction(answer=Mood.GOOD), {"labels": MOODS}) == "positive"
