"""The report describes the program that is served."""

import json
from pathlib import Path

import dspy
import numpy as np
import pytest
from dspy.lm15 import ServerError

from aps_dspy import Comparison, Evaluator, Outcome, OutcomeTable, PromptSelector, Scorer, Variant
from aps_dspy.baselines import FixedPrompt, NearestAnswer, Original, SelfConsistency
from aps_dspy.report.page import report_page
from tests.fakes import Engine, exact, formatted, lm_of, student
from tests.world import CODE, FLAGGED, TOO_LONG, cases, chance, model, optimizer, served


def shows_examples(text):
    return len(CODE.findall(text)) > 1


def within(interval, value):
    return interval.low <= value <= interval.high


def test_a_refusal_that_examples_bring_on_counts_against_them_and_a_stand_in_answers():
    train = cases(100)
    poisoned = [row.question for row in train[::8]]
    lm = model(
        "cheap",
        lambda text: 0.95 if shows_examples(text) else 0.75,
        refusal=lambda text: any(name in text for name in poisoned) and FLAGGED,
    )
    with dspy.context(lm=lm):
        program = optimizer(demos=True, racing=False).compile(student(), trainset=train)
        scores, _ = served(program, cases(150, start=1000))
    found = program.report.assessment
    alone = {single.name: single.alone.score.mean for single in found.trade.singles}
    assert alone["4 matched examples"] < 0.75 and program.report.spend.refused > 20
    assert scores.mean() > 0.68 and not found.beats_original


def test_another_variant_of_the_same_model_is_asked_after_a_refusal():
    lm = model(
        "cheap",
        lambda text: 1 if "Dare." in text else 0.5,
        refusal=lambda text: "Dare." in text and "risky" in text and FLAGGED,
    )
    train = cases(100, remark=lambda code: "is risky" * (chance(code) < 0.2))
    with dspy.context(lm=lm):
        fixed = FixedPrompt(metric=exact, prompts=["Dare."]).compile(student(), trainset=train)
        details = fixed(question="Case abc is risky").aps
        scores, _ = served(fixed, train)
    assert [variant.name for variant in details.variants] == ["'Dare.'", "original"] and details.calls == 2
    assert fixed.report.assessment.selector.score.mean == pytest.approx(scores.mean())


def test_a_comparison_counts_a_refusal_as_the_served_program_meets_it():
    lm = model("cheap", 1.0, refusal=lambda text: "risky" in text and FLAGGED)
    test = cases(40, start=100, remark=lambda code: "is risky" * (chance(code) < 0.3))
    with dspy.context(lm=lm):
        comparison = Comparison(methods={"original": Original(metric=exact)}, metric=exact)
        (summary,) = comparison.run(student(), trainset=cases(10), testset=test).summaries
    assert summary.score.mean == np.mean(["risky" not in row.question for row in test]) < 1


@pytest.mark.parametrize("validated", [False, True])
def test_a_stand_ins_cost_and_score_are_counted(validated):
    def rows(count, start):
        return cases(count, start, remark=lambda code: "at length " * 200 * (chance(code) < 0.3))

    cheap = model("cheap", 0.8, refusal=lambda text: "at length" in text and TOO_LONG)
    with dspy.context(lm=model("dear", 0.9)):
        program = optimizer(models={"cheap": cheap}, budget=0.25).compile(
            student(), trainset=rows(150, 0), valset=rows(150, 500) if validated else None
        )
        scores, dollars = served(program, rows(400, 1000))
    found = program.report.assessment
    assert found.scored_inputs == 150 and within(found.selector.score, scores.mean())
    assert found.selector.dollars == pytest.approx(dollars.mean(), rel=0.25)
    assert found.trade.over_original.share > 0.5 and "can't be met" in str(program.report)


def test_the_cost_is_also_given_for_failures_that_recur():
    def rows(count, start):
        return cases(count, start, remark=lambda code: "is risky" * (chance(code) < 0.3))

    cheap = model("cheap", 0.9, refusal=lambda text: "risky" in text and ServerError("It broke."))
    with dspy.context(lm=model("dear", 0.9)):
        report = (
            optimizer(models={"cheap": cheap}, budget=0.05).compile(student(), trainset=rows(100, 0)).report
        )
    trade = report.assessment.trade
    assert trade.over_original.share < 0.06 and trade.if_failures_recur.share == pytest.approx(0.33, abs=0.1)
    assert "If such inputs always fail" in str(report) and "paid for itself" not in str(report)


def test_our_nearest_answer_is_scored_without_the_input_itself():
    train = cases(60)
    with dspy.context(lm=model("cheap", 0.8)):
        nearest = NearestAnswer(metric=exact).compile(student(), trainset=train)
        program = optimizer(programs={"nearest": nearest}).compile(student(), trainset=train)
    assert program.report.assessment.trade.singles[1].alone.score.mean == 0
    assert served(nearest, train)[0].all() and not program.report.gain_claimed


@pytest.mark.parametrize(
    ("knows", "validated", "believed"), [(100, False, False), (100, True, False), (2000, True, True)]
)
def test_a_program_that_is_perfect_in_training_needs_a_valset(knows, validated, believed):
    known = {row.question: row.answer for row in cases(knows)}
    with dspy.context(lm=model("cheap", 0.7)):
        program = optimizer(programs={"mine": lambda question: known.get(question, "?")}).compile(
            student(), trainset=cases(100), valset=cases(60, start=500) if validated else None
        )
        confidence = program(question=cases(1)[0].question).aps.confidence
    assert program.report.gain_claimed == believed and (confidence is not None) == believed
    assert ("paid for itself" in str(program.report)) == believed


def test_no_input_is_left_out_for_being_a_mistake():
    train, lm = cases(40), model("cheap", 0.5)
    with dspy.context(lm=lm):
        program = optimizer(prompts=None, demos=False, max_calls=1000).compile(student(), trainset=train)
    asked = [text for text in lm.engine.texts if '"Your task is to"' in text]
    mistakes = {name for text in asked if "Wrong reply" in text for name in CODE.findall(text)}
    seen = {name for text in asked if "Wrong reply" not in text for name in CODE.findall(text)}
    assert mistakes and mistakes <= seen
    assert program.report.assessment.scored_inputs == len(train) - len(seen)


def log(means, rows_each):
    rows, count = [], len(means)
    for i in range(rows_each * count):
        score = float(chance("log", i) < means[i % count])
        rows.append([Outcome(score if j == i % count else None, output_tokens=5) for j in range(count)])
    return OutcomeTable([row.question for row in cases(len(rows))], ["", "Second.", "Third."], rows)


@pytest.mark.slow
def test_a_log_with_one_variant_a_row_gives_its_best_arm_with_an_unpaired_interval():
    program = optimizer(prompts=None).fit(student(), log([0.44, 0.63, 0.15], 580))
    found = program.report.assessment
    assert program.rank(question="New")[0].prompt == "Second." and found.beats_original
    assert within(found.gain_over_original, 0.19) and found.gain_over_original.low > 0
    assert "unpaired" in str(program.report) and "No input separates" not in str(program.report)


def test_a_log_of_equal_arms_keeps_the_original():
    program = optimizer(prompts=None).fit(student(), log([0.5, 0.5, 0.5], 100))
    assert program.rank(question="New")[0].prompt == "" and not program.report.gain_claimed


def test_where_nothing_scores_a_budget_keeps_the_original():
    with dspy.context(lm=model("dear", 0)):
        program = optimizer(models={"cheap": model("cheap", 0)}, budget=0.5).compile(
            student(), trainset=cases(60)
        )
        assert {program(**row.inputs()).aps.variant for row in cases(20, start=100)} == {Variant()}
    assert "paid for itself" not in str(program.report)


@pytest.mark.parametrize(("skill", "held"), [(0.7, False), (1, True)])
def test_a_compile_pays_for_itself_only_where_the_score_held(skill, held):
    with dspy.context(lm=model("dear", 0.9)):
        program = optimizer(models={"cheap": model("cheap", skill)}, budget=0.1).compile(
            student(), trainset=cases(200)
        )
    assert ("paid for itself" in str(program.report)) == held


@pytest.mark.slow
@pytest.mark.parametrize("budget", [0.5, 1])
def test_what_aps_proposes_never_raises_the_bill(budget):
    test, models = cases(200, start=1000), {"cheap": model("cheap", 0.3)}
    programs = {"rule": lambda question: "?"}
    with dspy.context(lm=model("dear", lambda text: 0.6 + 0.03 * len(CODE.findall(text)))):
        settings = {"prompts": None, "models": models, "programs": programs, "budget": budget}
        program = optimizer(**settings, run_dir="run").compile(student(), trainset=cases(150))
        again = optimizer(**settings).fit(student(), "run")
        before = served(
            Original(metric=exact, prices=optimizer().prices).compile(student(), trainset=test), test
        )
        for one in (program, again):
            assert served(one, test)[1].sum() < 1.2 * budget * before[1].sum()
    said = "% of the original's dollars" if budget < 1 else "A budget is a share of the original"
    assert said in str(program.report)


def payments(always_fine, careful):
    """The original finds all the fraud, with many false alarms. Other prompts reply as given."""
    rows = cases(334, gold=lambda code: "fraud" if chance("fraud", code) < 0.06 else "fine")
    golds = {CODE.findall(row.question)[0]: row.answer for row in rows}

    def reply(text):
        name = CODE.findall(text)[-1]
        if "Relax." in text:
            return formatted(text, always_fine(name, golds[name]))
        if "Look twice." in text:
            return formatted(text, careful(name, golds[name]))
        return formatted(text, "fraud" if chance("alarm", name) < 0.17 else golds[name])

    return rows, lm_of(Engine(reply))


@pytest.mark.parametrize("settings", [{}, {"k": 3}, {"budget": 0.9}])
def test_the_commonest_answer_never_replaces_a_program_that_finds_the_others(settings):
    rows, lm = payments(lambda name, gold: "fine", None)
    with dspy.context(lm=lm):
        program = optimizer(prompts=["Relax."], **settings).compile(student(), trainset=rows)
        assert served(program, [row for row in rows if row.answer == "fraud"])[0].all()
    assert not program.report.gain_claimed and "commonest answer" in str(program.report)


def test_the_report_names_each_class_that_fell():
    rows, lm = payments(None, lambda name, gold: "fine" if chance("miss", name) < 0.3 else gold)
    with dspy.context(lm=lm):
        report = optimizer(prompts=["Look twice."]).compile(student(), trainset=rows).report
    (fallen,) = report.assessment.fallen
    assert report.gain_claimed and (fallen.name, fallen.original) == ("fraud", 1) and fallen.selector < 0.9
    assert "'fraud' from 100.0 to" in str(report) and "fraud" in report_page(report)


def test_a_reply_that_is_cut_off_and_unreadable_has_the_lowest_score():
    def penalty(example, prediction, trace=None):
        return -1 if exact(example, prediction) else -5

    answer = model("cheap", 0.5).engine.reply
    lm = lm_of(Engine(lambda text: ("Hmm " * 200, "length") if "Ramble." in text else answer(text)))
    with dspy.context(lm=lm):
        program = optimizer(metric=penalty, prompts=["Ramble."]).compile(student(), trainset=cases(30))
        rambler = dspy.Predict(dspy.Signature("question -> answer", "Ramble."))
        results = Comparison(methods={"plain": program, "rambler": rambler}, metric=penalty).run(
            student(), trainset=cases(10), testset=cases(20, start=100)
        )
    plain, rambling = (summary.score.mean for summary in results.summaries)
    assert program.rank(question="New")[0].prompt == "" and plain > rambling == -5


@pytest.mark.parametrize("asks_again", [False, True])
def test_a_judges_unreadable_reply_is_missing_though_the_metric_catches_it(asks_again):
    judge = dspy.Predict("question -> verdict")
    garbled = lm_of(
        Engine(lambda text: "Hmm." if chance(CODE.findall(text)) < 0.4 else formatted(text, "ok"))
    )

    def metric(example, prediction, trace=None):
        try:
            return bool(judge(question=example.question, lm=garbled))
        except Exception:
            return asks_again and bool(judge(question=example.question))

    with dspy.context(lm=model("cheap", 1)):
        report = optimizer(metric=metric, prompts=["Try."]).compile(student(), trainset=cases(40)).report
    assert report.assessment.original.score.mean == 1 and (report.spend.failed == 0) == asks_again


class Means(Scorer):
    kind: str = "means of a test"
    means: list[float]

    @property
    def width(self):
        return len(self.means)

    def score(self, texts):
        return np.tile(self.means, (len(texts), 1))


class ByMean(Evaluator):
    def fit(self, table, seed=0):
        return Means(means=np.nan_to_num(table.scores).mean(axis=0))


def leading(right):
    """The original is right on 30 of 60 inputs, and a prompt on `right`, most of them others."""
    rows = [[Outcome(float(i < 30)), Outcome(float(i >= 60 - right))] for i in range(60)]
    return OutcomeTable([row.question for row in cases(60)], ["", "Other."], rows)


@pytest.mark.parametrize(("right", "first"), [(31, ""), (50, "Other.")])
def test_an_evaluator_with_no_held_out_scores_needs_the_same_evidence(right, first):
    program = optimizer(prompts=None, evaluator=ByMean()).fit(student(), leading(right))
    assert program.rank(question="New")[0].prompt == first


@pytest.mark.parametrize("right", [31, 35])
def test_fixed_prompt_takes_the_best_training_score(right):
    assert FixedPrompt(metric=exact).fit(student(), leading(right)).rank(question="New")[0].prompt == "Other."


@pytest.mark.parametrize("method", [optimizer, SelfConsistency])
def test_where_nothing_scores_a_training_request_is_printed_and_not_saved(method):
    train = cases(50)
    with dspy.context(lm=model("cheap", 0)):
        program = method(metric=exact, prompts=["Try."]).compile(student(), trainset=train)
    program.save("selector.json")
    program.save("folder", save_program=True)
    saved = [Path("selector.json").read_text(), str(Path("folder/program.pkl").read_bytes())]
    assert "Nothing scored" in str(program.report) and "Gold answer" in str(program.report)
    for text in (*saved, report_page(program.report)):
        assert "Nothing scored" in text and not CODE.findall(text)


@pytest.mark.parametrize("examples_help", [False, True])
def test_a_file_holds_examples_only_if_the_policy_can_show_them(examples_help):
    train = cases(60)
    with dspy.context(lm=model("cheap", lambda text: 0.9 if shows_examples(text) == examples_help else 0.4)):
        program = optimizer(demos=True).compile(student(), trainset=train)
        program.save("selector.json")
        program.save("folder", save_program=True)
        (again := PromptSelector(student())).load("selector.json")
        assert len(program.messages_of("4 matched examples", question="New")) > 2
        assert (served(again, train)[0] == served(program, train)[0]).all()
    for path in (Path("selector.json"), Path("folder/program.pkl")):
        assert any(row.question.encode() in path.read_bytes() for row in train) == examples_help
    assert ("training examples" in str(program.report)) == examples_help
    if not examples_help:
        with pytest.raises(ValueError, match="saved without them"):
            again.messages_of("4 matched examples", question="New")


def test_a_file_with_fixed_examples_holds_only_those():
    train = cases(80)
    with dspy.context(lm=model("cheap", lambda text: 1 if len(CODE.findall(text)) == 7 else 0.2)):
        program = optimizer(demos=True).compile(student(), trainset=train)
        program.save("selector.json")
        (again := PromptSelector(student())).load("selector.json")
        for row in cases(10, start=500):
            assert again.messages(**row.inputs()) == program.messages(**row.inputs())
    demos = json.loads(Path("selector.json").read_text())["selection"]["demos"]["labels"]["demos"]
    held = sum(row.question in Path("selector.json").read_text() for row in train)
    assert 6 <= held <= 6 * len({demo["cluster"] for demo in demos}) < len(train)
