"""With no metric, the original's answers are the labels."""

from collections import Counter

import dspy
import numpy as np
import pytest

from aps_dspy import APS, APSError, extract_label
from aps_dspy.report.page import report_page
from tests.fakes import formatted, student
from tests.support_desk import THINGS, TICKET, answers_and_dollars, desk, inputs, labelled, sorter
from tests.world import PRICES, WORDS, chance


@pytest.fixture
def dear():
    lm = sorter("dear", 0.97)
    with dspy.context(lm=lm):
        yield lm


@pytest.mark.slow
def test_a_whole_program_that_cuts_a_classifiers_bill(dear):
    cheap, test = sorter("cheap", 0.8), inputs(200, start=5000)
    optimizer = APS(max_loss=0.1, models={"mini": cheap}, k=2, prices=PRICES, max_calls=1200)
    estimate = optimizer.estimate(student(), trainset=inputs(450))
    program = optimizer.compile(student(), trainset=inputs(450))
    asked = Counter(TICKET.findall(text)[-1] for text in dear.engine.texts if "Your task is" not in text)
    assert len(asked) == 450 and max(asked.values()) == 1
    assert program.report.calls <= 1200 and "450 labels" in str(estimate)
    assert any(variant.demos and variant.model == "mini" for variant in program.variants)

    answers, dollars = answers_and_dollars(program, test)
    assert np.mean(answers == [dear.engine.answer(row["question"])[0] for row in test]) >= 0.88
    assert dollars < 0.5 * len(test) * program.report.assessment.original.dollars


def test_the_report_speaks_of_agreement_and_never_of_accuracy(dear):
    report = desk(max_loss=0.1).compile(student(), trainset=inputs(300)).report
    assert "agrees with the original" in report.verdict and not report.gain_claimed
    page = report_page(report).partition("<body")[2]
    for text in (str(report), page[: page.index("data:image")]):
        assert not any(word in text.lower() for word in ("accura", "score ", "scores", "beats", "loses"))


def test_labels_that_the_examples_have_are_ignored_and_plain_texts_will_do(dear):
    wrong = [row.copy(answer="nonsense").with_inputs("question") for row in labelled(150)]
    for rows in (wrong, [row.question for row in wrong]):
        program = desk(budget=0.2).compile(student(), trainset=rows)
        assert set(answers_and_dollars(program, inputs(20, start=5000))[0]) <= set(THINGS)


def test_with_one_model_the_whole_cap_buys_labels(dear):
    program = APS(max_loss=0.1, max_calls=240, evaluator=WORDS).compile(student(), trainset=inputs(400))
    assert len(dear.engine.requests) == 240 and program.report.guarantee.rows == 80
    assert [variant.name for variant in program.variants] == ["original", "local classifier"]


@pytest.mark.slow
def test_a_run_folder_resumes_and_fits_another_limit(dear):
    first = desk(max_loss=0.1, run_dir="run").compile(student(), trainset=inputs(300)).report.guarantee
    again = desk(max_loss=0.1, run_dir="run").compile(student(), trainset=inputs(300)).report.guarantee
    same, looser = (desk(max_loss=loss).fit(student(), "run").report.guarantee for loss in (0.1, 0.3))
    assert len(dear.engine.requests) == 300 and first.share == again.share == same.share > looser.share


def test_free_text_needs_a_metric_and_that_is_said_before_much_is_spent(dear):
    dear.engine.reply = lambda text: formatted(text, f"Sorry to hear this: {TICKET.findall(text)[-1]}")
    with pytest.raises(APSError, match="free text.*metric"):
        desk(max_loss=0.1).compile(student(), trainset=inputs(400))
    assert len(dear.engine.requests) < 100


def test_an_extractor_reads_the_label_out_of_a_sentence(dear):
    dear.engine.reply = lambda text: formatted(
        text, f"Ticket {len(text)} is this: {dear.engine.answer(text)[0]}"
    )
    optimizer = desk(budget=0.2, extractor=lambda reply: extract_label(reply, list(THINGS)))
    program = optimizer.compile(student(), trainset=inputs(200))
    assert program(question="Check my parcel, bought in Lima on Monday").answer == "delivery"


def test_an_input_that_the_original_cannot_answer_is_left_out(dear):
    sort = dear.engine.reply
    dear.engine.reply = lambda text: "unreadable" if "Oslo" in text else sort(text)
    program = desk(budget=0.2).compile(student(), trainset=inputs(150))
    assert program.report.assessment.inputs == sum("Oslo" not in row["question"] for row in inputs(150))


def test_with_no_aim_the_report_says_what_to_give(dear):
    assert "give max_loss or a budget" in str(desk().compile(student(), trainset=inputs(60)).report)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "nothing"), [("str | None", "null"), ("str", " ")])
def test_no_value_is_an_answer_like_any_other(dear, kind, nothing):
    def reply(text):
        answer = dear.engine.answer(text)[0]
        return formatted(text, nothing if answer in ("login", "product") else answer)

    dear.engine.reply, tagger, test = reply, dspy.Predict(f"question -> tag: {kind}"), inputs(150, start=5000)
    program = desk(max_loss=0.1).compile(tagger, trainset=inputs(300))
    assert program.report.guarantee.rows == 100 and program.report.guarantee.share < 0.6
    assert np.mean([program(**row).tag == tagger(**row).tag for row in test]) >= 0.88


def test_every_output_has_to_agree(dear):
    def reply(text):
        urgent = chance("urgent", TICKET.findall(text)[-1]) < 0.15
        return f"<answer>{dear.engine.answer(text)[0]}</answer><urgent>{urgent}</urgent>"

    dear.engine.reply = reply
    sorting = dspy.Predict("question -> answer, urgent: bool")
    guarantee = desk(max_loss=0.45).compile(sorting, trainset=inputs(240, vague=0)).report.guarantee
    assert len(guarantee.differences) == min(round(guarantee.loss * guarantee.rows), 20) > 0


def test_a_dollar_cap_buys_labels_at_what_they_really_cost(dear):
    program = desk(max_loss=0.1, max_dollars=0.3).compile(student(), trainset=inputs(500))
    assert 0.27 < program.report.spend.dollars <= 0.3 and program.report.guarantee.passed
    assert "the cap did not pay" in str(program.report)


def test_a_stand_in_for_the_original_is_refused(dear):
    with pytest.raises(APSError, match="task_model"):
        desk(max_loss=0.1, task_model=sorter("cheap", 0.3)).compile(student(), trainset=inputs(60))
