import json
import random

import pytest

from aps_dspy.inputs.duplicates import duplicate_groups

QUESTION = "Ann has 12 apples and gives 5 to Bob. How many are left?"
PASSAGE = "The match was played in heavy rain before a small crowd, and it went to extra time. " * 20
WRAPPERS = [
    "{}",
    "Please answer: {} Thanks",
    "Q: {}\nA:",
    "Hi, could you tell me {} Thank you very much!",
    "Riddle me this: {}",
    "{} Show your working.",
    "Bitte beantworte: {} Danke schön!",
    "[urgent] {} (be brief)",
]


def count(texts, ids=()):
    return len(set(duplicate_groups(texts, ids)))


@pytest.mark.parametrize(
    "twins",
    [
        (QUESTION, QUESTION.upper(), QUESTION.rstrip("?"), QUESTION.replace(" ", " \n ")),
        ("What is 2+3?", "what is 2 + 3", "What is 2+3!", "Please answer: What is 2+3? Thanks"),
        ("It's a well-known tune", "its a well known tune.", "\u201cIt\u2019s a well-known tune\u201d"),
        (f"Riddle me this: {QUESTION}", f"{QUESTION} Show your working."),
        (f"{PASSAGE}\nWho won?", f"{PASSAGE}\nPlease answer: who won? Thanks"),
        ("法国的首都是哪里\uff1f", "法国的首都是哪里", "法国的首都是哪里。谢谢"),
    ],
)
def test_one_question_written_in_several_ways_counts_once(twins):
    assert count(twins) == 1


@pytest.mark.parametrize(
    "texts",
    [
        (
            QUESTION,
            QUESTION.replace("12", "13"),
            QUESTION.replace("12", "1.2"),
            QUESTION.replace("Bob", "Al"),
        ),
        ("What is 2+3?", "What is 2-3?", "What is 2*3?", "What is -2+3?", "What is 23?", "What is 2³?"),
        ("What is (2+3)*4?", "What is 2+3*4?", "What is 2+3!*4?", "What is .2+3*4?"),
        ("Is x == y?", "Is x != y?", "Is x = y?", "Is x < y?"),
        ("Which of these animals is a mammal?", "Which of these animals is not a mammal?"),
        (QUESTION, f"{QUESTION} Add 3.", f"{QUESTION} Then double it.", f"{QUESTION} Don't count red ones."),
        (QUESTION, f"{QUESTION} Count those of Bob.", f"Ann eats two. {QUESTION}"),
        ("what is the capital city of guinea", "what is the capital city of guinea bissau"),
        ("father", "father in law", "card", "card arrived", "My card arrived. Damaged!", "My card arrived"),
        (QUESTION, f"Mary {QUESTION}"),
        ("Close the brackets in this sequence: [ (", "Close the brackets in this sequence: [ ( ["),
        ("hello", "thanks", "answer", "?", "!", "\U0001f600", "\U0001f621"),
        (f"{PASSAGE} Who won?", f"{PASSAGE} Who lost?", f"{PASSAGE} Where?"),
        (f"Translate this: {PASSAGE}", f"Summarise this: {PASSAGE}"),
        [f"{PASSAGE}\n{word}" for word in ("", "great", "awful", "dull", "superb", "fine")],
    ],
)
def test_different_questions_count_apart(texts):
    assert count(texts) == len(texts)


def test_ids_tell_apart_the_inputs_that_share_all_their_text():
    texts = ["What is shown?"] * 3 + ["", "", QUESTION, QUESTION.lower()]
    assert list(duplicate_groups(texts, "abacdef")) == [0, 1, 0, 2, 3, 4, 4]
    assert count(["one thing", "another"], ["same", "same"]) == 1


def test_groups_are_the_questions_in_any_order():
    rng = random.Random(0)
    pairs = [(n, wrapper.format(QUESTION.replace("12", str(n)))) for n in range(30) for wrapper in WRAPPERS]
    for _ in range(3):
        rng.shuffle(pairs)
        first_seen = list(dict.fromkeys(number for number, _ in pairs))
        groups = duplicate_groups([text for _, text in pairs])
        assert list(groups) == [first_seen.index(number) for number, _ in pairs]


SHORT = [f"Capital of {country}?" for country in ("Peru", "Mali", "Laos", "Chad", "Fiji")]
LONG = [QUESTION.replace("12", str(number)) for number in range(10, 15)]


@pytest.mark.parametrize("questions", [SHORT, LONG])
def test_a_stock_remark_needs_no_punctuation(questions):
    wrappers = ["{}", "do you know {}", "{} again", "So {} I forgot", "Just curious: {}"]
    texts = [wrapper.format(question) for wrapper in wrappers for question in questions]
    assert list(duplicate_groups(texts)) == [0, 1, 2, 3, 4] * 5


@pytest.mark.parametrize("remark", [" in 1990", " times two", " of Peru", " or not"])
def test_a_stock_number_name_or_negation_is_another_question(remark):
    questions = [f"What was the {thing}" for thing in ("population", "area", "income", "debt")]
    assert count(questions + [question + remark for question in questions]) == 8


def test_equal_answers_tell_remarks_from_tasks():
    texts = [f"{opening}: {question}" for opening in ("Homework", "Urgent") for question in LONG]
    assert list(duplicate_groups(texts, answers="abcde" * 2)) == [0, 1, 2, 3, 4] * 2
    assert list(duplicate_groups(texts, answers="abcdefghij")) == list(range(10))


def test_the_words_that_fill_in_templates_are_no_remarks():
    templates = [f"Say whether this review of a {thing} is kind. " for thing in ("film", "book", "play")]
    texts = [template + word for template in templates for word in ("great", "fine", "superb", "good")]
    assert list(duplicate_groups(texts, answers=["yes"] * 12)) == list(range(12))


def test_real_questions_stay_apart_and_find_their_twins(shared_data):
    lines = (shared_data / "datasets/gsm8k/test.jsonl").read_text().splitlines()[:300]
    questions = [json.loads(line)["question"] for line in lines]
    groups = duplicate_groups(questions + [f"Please answer: {text.lower()} Thanks" for text in questions])
    assert list(groups) == [*range(300)] * 2


def filed(pairs, times=4, form="Ticket {}: {}"):
    """The groups of these questions and answers, each filed under several numbers."""
    numbers = iter(random.Random(0).choices(range(1, 10_000), k=len(pairs) * times))
    texts = [form.format(next(numbers), question) for _ in range(times) for question, _ in pairs]
    return list(duplicate_groups(texts, answers=[answer for _, answer in pairs] * times))


WORDED = [(f"Who wrote {a}{b}ia?", "yes") for a in "bcdfghjklm" for b in "aeiou"]
SUMS = [(f"What is {a} + {b}?", a + b) for a in range(10) for b in range(5)]
PARITIES = [(f"Is {n} even?", n % 2) for n in range(50)]


@pytest.mark.parametrize("pairs", [WORDED, SUMS, PARITIES])
@pytest.mark.parametrize(
    "form", ["Ticket {}: {}", "{1} [ref AB-{0}]", "#{0}, {0}.50 paid\n{1}", "工单{}\uff1a{}"]
)
@pytest.mark.parametrize("times", [2, 4])
def test_a_question_that_is_filed_under_several_numbers_counts_once(pairs, form, times):
    assert filed(pairs, times, form) == [*range(50)] * times


def test_numbers_that_change_the_answer_keep_inputs_apart():
    texts = [f"Ticket {n}: {question}" for n in range(4) for question, _ in WORDED]
    groups = duplicate_groups(texts, answers=["a"] * 150 + ["b"] * 50)
    assert list(groups) == [*range(50)] * 3 + [*range(50, 100)]
    assert len(set(duplicate_groups(texts))) == 200


@pytest.mark.parametrize(
    "pairs",
    [
        SUMS,
        PARITIES,
        [(f"Is {n} + {n % 25} even?", (n + n % 25) % 2) for n in range(200)],
        [(f"Is {a} above {b}?", a > b) for a in range(15) for b in range(15)],
        [
            (f"The {topic} is wrong, number {n}", topic)
            for topic in ("bill", "size", "name")
            for n in range(20)
        ],
    ],
)
def test_the_numbers_that_fill_in_a_template_are_its_questions(pairs):
    assert filed(pairs, times=1, form="{1}") == list(range(len(pairs)))
