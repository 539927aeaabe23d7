import json
import pickle
import random
import re
from pathlib import Path

import dspy
import pytest

from aps_dspy import APS, LinearEvaluator, PlainAdapter, PromptSelector, text_match
from aps_dspy.baselines import NearestAnswer, NearestExamples
from tests.fakes import formatted, student, tickets

ANIMALS = ["cat", "dog", "horse", "tiger", "whale", "sheep", "eagle", "mouse", "shark", "zebra"]


@pytest.fixture(autouse=True)
def repeating(engine):
    """A model that repeats the answer of the last example."""
    engine.reply = lambda text: text.splitlines()[-2] if "\n" in text else "unsure"
    with dspy.context(adapter=PlainAdapter()):
        yield


def rows_of(pairs):
    return [dspy.Example(question=q, answer=a).with_inputs("question") for q, a in pairs]


def compiled(rows, program=None, **settings):
    settings = {"prompts": [], "demos": True, "local": False, "max_calls": 26} | settings
    optimizer = APS(metric=text_match, evaluator=LinearEvaluator(features="words"), **settings)
    return optimizer.compile(program or student(), trainset=rows)


def shown_answers(engine, program, question):
    program(question=question)
    return engine.texts[-1].splitlines()[1::2]


def by_form():
    """The animal sets the meaning, and has no bearing on the answer."""
    forms = {"{}": "word", "{}, 12": "pair", "[{}] (A)": "tag", "{}: 3.5%": "rate"}
    return rows_of((form.format(animal), kind) for animal in ANIMALS for form, kind in forms.items())


def test_an_odd_answer_among_the_nearest_gives_way_to_those_that_agree(engine):
    wordings = ["is late", "has not come", "is overdue", "never arrived", "is delayed", "got lost", "is slow"]
    late = [(f"My parcel {wording}", "delivery") for wording in wordings]
    rows = [*rows_of([*late, ("My parcel is late again", "billing")]), *tickets(30)]
    question = "My parcel is so late"
    nearest = NearestExamples(metric=text_match, count=4).compile(student(), trainset=rows)
    assert "billing" in shown_answers(engine, nearest, question)
    assert shown_answers(engine, compiled(rows), question) == ["delivery"] * 4


def test_form_counts_where_it_predicts_the_answer(engine):
    nearest = NearestExamples(metric=text_match, count=4).compile(student(), trainset=by_form())
    assert len(set(shown_answers(engine, nearest, "tiger, 7"))) > 1
    assert shown_answers(engine, compiled(by_form()), "tiger, 7") == ["pair"] * 4


def test_form_is_ignored_where_it_says_nothing(engine):
    rows = rows_of((row.question, re.search("[a-z]+", row.question)[0].upper() + "S") for row in by_form())
    assert shown_answers(engine, compiled(rows), "[tiger] (B)") == ["TIGERS"] * 4


def test_a_loaded_selector_matches_the_same_examples(engine):
    program = compiled(by_form())
    program.save("selector.json")
    again = PromptSelector(student())
    again.load("selector.json")
    for each in (program, again):
        assert each(question="tiger, 7").aps.variant.name == "4 matched examples"
    assert engine.texts[-1] == engine.texts[-2]


def test_examples_that_are_added_to_a_run_folder_are_matched_too(engine):
    compiled(by_form(), run_dir="run")
    newer = rows_of((f"{animal} -> ${animal}$", "arrow") for animal in ANIMALS[:5])
    assert shown_answers(engine, compiled(by_form() + newer, run_dir="run"), "fox -> $fox$") == ["arrow"] * 4


@pytest.mark.slow
def test_a_large_cap_also_tries_the_plain_nearest_examples():
    def names(max_calls):
        return {variant.name for variant in compiled(by_form(), max_calls=max_calls).variants}

    assert "12 nearest examples" in names(1000) - names(100)
    assert {"2 matched examples", "4 matched examples", "8 matched examples"} <= names(300)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(4))
def test_any_text_is_matched_and_no_input_is_shown_itself(engine, seed):
    rng = random.Random(seed)
    pieces = ["猫", "É", "ß", "9", "?!", "🙂", "_", "a" * 400, "<copied>", "0.5", "مرحبا"]

    def text():
        return "".join(rng.choices(pieces, k=rng.randint(1, 4)))

    rows = rows_of({text(): text() for _ in range(rng.choice([3, 25]))}.items())
    compiled(rows)
    requests = [request.splitlines()[::2] for request in engine.texts]
    assert any(len(inputs) > 1 for inputs in requests)
    assert all(inputs[-1] not in inputs[:-1] for inputs in requests)


def test_an_inputs_own_answer_does_not_hide_the_one_example_that_shares_it(engine):
    wordings = [
        "has not come",
        "is overdue",
        "never arrived",
        "is delayed",
        "got lost",
        "is slow",
        "is stuck",
    ]
    labels = ["bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel"]
    others = [(f"My parcel {wording}", label) for wording, label in zip(wordings, labels, strict=True)]

    def shown_while_scored(own_answer):
        engine.texts.clear()
        compiled(rows_of([*others, ("My parcel is late", own_answer)]))
        (request,) = {text for text in engine.texts if text.endswith("\nMy parcel is late")}
        return request.splitlines()[1::2]

    shown = shown_while_scored("alpha")
    assert shown_while_scored(shown[-1]) == shown


def test_pickled_examples_leave_their_index_behind():
    program = compiled(by_form())
    program(question="tiger, 7")
    assert b"sklearn" not in pickle.dumps(program.bindings.demos)
    assert pickle.loads(pickle.dumps(program.bindings.demos))["labels"].matching.form_weight > 0


def chinese_tickets():
    lines = (Path(__file__).parent / "files/chinese_tickets.jsonl").read_text(encoding="utf-8").splitlines()
    return rows_of((row["question"], row["answer"]) for row in map(json.loads, lines))


UNSEEN = {"麻烦看账单": "billing", "快递没到": "delivery", "忘记密码": "account", "想要退款": "refund"}


def test_characters_count_in_a_script_that_the_encoder_does_not_know(engine):
    compiled(chinese_tickets()).save("selector.json")
    program = PromptSelector(student())
    program.load("selector.json")
    for question, answer in UNSEEN.items():
        assert shown_answers(engine, program, question) == [answer] * 4


@pytest.mark.parametrize("method", [NearestExamples, NearestAnswer])
def test_characters_count_for_the_nearest_examples_too(method):
    program = method(metric=text_match).compile(student(), trainset=chinese_tickets())
    assert {question: program(question=question).answer for question in UNSEEN} == UNSEEN


def test_characters_count_for_worked_examples(engine):
    def reply(text):
        asked = text.rpartition("<question>")[2]
        return formatted(text, next(row.answer for row in chinese_tickets() if row.question in asked))

    engine.reply = reply
    with dspy.context(adapter=dspy.XMLAdapter()):
        reasoner = dspy.ChainOfThought("question -> answer")
        program = compiled(chinese_tickets(), reasoner, max_calls=300)
        shown = str(program.messages_of("3 nearest worked examples", question="忘记密码"))
    assert re.findall(r"<answer>\s*(\w+)", shown)[-1] == "account"


def test_characters_are_ignored_where_meaning_matches_better(engine):
    countries = ["france", "peru", "japan", "kenya", "italy", "nigeria", "niger", "egypt", "brazil", "india"]
    rows = rows_of([*((name, "animal") for name in ANIMALS), *((name, "country") for name in countries)])
    nearest = NearestExamples(metric=text_match, count=3).compile(student(), trainset=rows)
    assert shown_answers(engine, nearest, "tigers") == ["animal"] * 3


def test_examples_that_were_pickled_without_the_later_settings_are_chosen_as_before(engine):
    program = compiled(by_form())
    before = shown_answers(engine, program, "tiger, 7")
    pool = program.bindings.demos["labels"]
    for name in ("renamed", "character_weight"):
        del vars(pool.matching)[name]
    program.bindings.demos["labels"] = pickle.loads(pickle.dumps(pool))
    assert shown_answers(engine, program, "tiger, 7") == before
