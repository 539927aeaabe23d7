"""Structured answers vote field by field, where that pays."""

# ruff: noqa: F811

import asyncio
import itertools
import json
import re
from dataclasses import dataclass

import dspy
import pydantic
import pytest
from dspy.streaming import StreamListener, StreamResponse
from hypothesis import given
from hypothesis import strategies as st
from typing_extensions import TypedDict

from aps_dspy import APS, LinearEvaluator, PromptSelector
from aps_dspy.answers.field_vote import FieldVote
from aps_dspy.answers.reader import AnswerReader
from tests.fakes import Engine, Model, aps, examples, lm_of, student
from tests.streams import streaming


@pytest.fixture
def engine():
    with streaming() as engine:
        yield engine


NAMES = ("first", "second", "third")
VOTERS = ["Voter 1.", "Voter 2."]
WORDS = {"prompts": VOTERS, "k": 3, "racing": False, "evaluator": LinearEvaluator(features="words")}


class Order(pydantic.BaseModel):
    first: int
    second: int
    third: int


class AsModel(dspy.Signature):
    text: str = dspy.InputField()
    order: Order = dspy.OutputField()


class AsDict(dspy.Signature):
    text: str = dspy.InputField()
    order: dict[str, int] = dspy.OutputField()


SIGNATURES = {"model": AsModel, "dict": AsDict, "fields": dspy.Signature("text -> first, second, third")}


def truth(number):
    return {name: 10 * number + place for place, name in enumerate(NAMES)}


def orders(shape="fields", count=36, start=0):
    def labels(fields):
        if shape == "fields":
            return {name: str(value) for name, value in fields.items()}
        return {"order": Order(**fields) if shape == "model" else fields}

    numbers = range(start, start + count)
    return [dspy.Example(text=f"order {n}", **labels(truth(n))).with_inputs("text") for n in numbers]


def all_right(example, prediction, trace=None):
    return all(prediction[name] == value for name, value in example.labels().items())


def extractor(wrong=lambda number, voter: [NAMES[(number + voter) % 3]]):
    """By default each voter misreads another field, so none is ever wholly right."""

    def reply(text):
        number = int(re.findall(r"order (\d+)", text)[-1])
        voter = int((re.findall(r"Voter (\d)", text) or [0])[0])
        fields = truth(number) | dict.fromkeys(wrong(number, voter), -1 - voter)
        if "`order`" in text:
            if "JSON object" in text:
                return json.dumps({"order": fields})
            return f"<order>{json.dumps(fields)}</order>"
        if "JSON object" in text:
            return json.dumps({name: str(value) for name, value in fields.items()})
        return "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())

    return reply


def compiled(engine, shape="fields", reply=None, valset=None, metric=all_right, **settings):
    engine.reply = reply or extractor()
    optimizer = APS(metric, **WORDS | settings)
    return optimizer.compile(dspy.Predict(SIGNATURES[shape]), trainset=orders(shape), valset=valset)


class Judge:
    """A metric that asks an LM once."""

    def __init__(self):
        self.engine = Engine(lambda text: "yes")
        self.lm = lm_of(self.engine, "fake/judge")

    def __call__(self, example, prediction, trace=None):
        self.lm(f"Is {prediction} right?")
        return all_right(example, prediction)


@pytest.mark.parametrize("shape", SIGNATURES)
def test_the_merged_answer_is_reported_returned_and_saved(engine, shape):
    program = compiled(engine, shape)
    found = program.report.assessment
    assert (found.selector.score.mean, found.selector.calls, found.best_fixed.score.mean) == (1, 3, 0)
    assert found.scored_inputs == 24  # The other 12 decided.
    assert found.gain_claimed and found.trade.surest
    assert "Each field has a vote" in str(program.report)
    assert "free text" not in str(program.report) and "Nothing scored" not in str(program.report)

    program.save("selector.json")
    again = PromptSelector(dspy.Predict(SIGNATURES[shape]))
    again.load("selector.json")
    [new] = orders(shape, 1, start=500)
    for prediction in (program(**new.inputs()), asyncio.run(again.acall(**new.inputs()))):
        assert all_right(new, prediction)
        assert (prediction.aps.merged, prediction.aps.calls) == (True, 3)
        assert prediction.aps.confidence > 0.9  # Though no whole answer was ever right.


def test_the_report_is_what_the_program_scores_on_the_validation_set(engine):
    def wrong(number, voter):
        return [name for place, name in enumerate(NAMES) if hash((number, voter, place)) % 4 == 0]

    valset = orders(count=30, start=100)
    program = compiled(engine, reply=extractor(wrong), valset=valset, prompts=[*VOTERS, "Voter 3."], k=4)
    predictions = [program(**row.inputs()) for row in valset]
    selector = program.report.assessment.selector
    assert {prediction.aps.merged for prediction in predictions} == {True, False}
    assert selector.score.mean == pytest.approx(sum(map(all_right, valset, predictions)) / 30)
    assert selector.calls == pytest.approx(sum(prediction.aps.calls for prediction in predictions) / 30)


def test_written_prompts_and_examples_vote_by_field_too(engine):
    write, draws = Model(), itertools.count()

    def reply(text):
        if "`text`" not in text or "<instruction>" in text:
            return write(text)
        return extractor(lambda number, voter: [NAMES[next(draws) % 3]] if number % 4 else [])(text)

    engine.reply = reply
    optimizer = APS(all_right, k=3, num_threads=1, evaluator=WORDS["evaluator"], max_calls=400)
    program = optimizer.compile(dspy.Predict(AsModel), trainset=orders("model", 60))
    assert program.report.assessment.selector.score.mean == 1 and program.report.assessment.beats_best_fixed


def test_a_gain_on_the_deciding_inputs_alone_is_not_claimed(engine):
    seen = []

    def lucky_at_first(example, prediction):
        if right := all_right(example, prediction):
            seen.append(example)
        return (right and len(seen) <= 12) or prediction.first == "0"

    report = compiled(engine, metric=lucky_at_first).report
    assert "Each field has a vote" in str(report) and not report.gain_claimed


def test_a_specialist_is_not_outvoted(engine):
    def reply(text):
        return extractor(lambda number, voter: [] if voter == 1 else NAMES)(text.replace("Voter 2", ""))

    program = compiled(engine, reply=reply)
    prediction = program(text="order 7")
    assert (prediction.first, prediction.aps.merged) == ("70", False)
    assert "did not clearly pay" in str(program.report)


def test_a_judge_is_estimated_counted_and_kept(engine):
    judge, valset = Judge(), orders(count=6, start=100)
    optimizer = APS(judge, **WORDS, run_dir="run")
    estimate = optimizer.estimate(dspy.Predict(SIGNATURES["fields"]), trainset=orders(), valset=valset)
    assert "score 42 merged answers" in str(estimate)

    program = compiled(engine, metric=judge, valset=valset, run_dir="run")
    assert program.report.calls == estimate.calls == len(engine.requests) + len(judge.engine.requests)
    again = compiled(engine, metric=judge, valset=valset, run_dir="run")
    assert again.report.spend.reused_calls == estimate.calls
    assert again.report.assessment == program.report.assessment

    refitted = optimizer.fit(dspy.Predict(SIGNATURES["fields"]), "run")
    assert not refitted(text="order 7").aps.merged and "compile again" in str(refitted.report)


def test_a_judge_is_not_asked_about_a_structure_that_no_signature_declares(engine):
    class Parsed(dspy.Module):
        def __init__(self):
            self.read = dspy.Predict("text -> order")

        def forward(self, text):
            return dspy.Prediction(order=json.loads(self.read(text=text).order))

    engine.reply = extractor(lambda number, voter: [NAMES[voter]] if (number + voter) % 4 else [])
    optimizer, rows = APS(Judge(), **WORDS), orders("dict")
    report = optimizer.compile(Parsed(), trainset=rows).report
    assert "No signature declares" in str(report) and "Too few" not in str(report)
    assert report.calls == optimizer.estimate(Parsed(), trainset=rows).calls


def test_the_cap_leaves_room_for_the_judge(engine):
    judge = Judge()
    program = compiled(engine, metric=judge, max_calls=175)
    assert len(engine.requests) + len(judge.engine.requests) == program.report.calls <= 175
    assert program.report.assessment.selector.score.mean == 1


def test_a_metric_that_cannot_read_a_merged_answer_keeps_the_compile(engine):
    program = compiled(engine, metric=lambda example, p: p.completions.first[0] == example.first)
    assert "The metric raised AttributeError" in str(program.report)
    assert not program(text="order 7").aps.merged


def test_a_merged_answer_may_score_more_than_any_whole_one(engine):
    program = compiled(engine, metric=lambda example, p: sum(p[name] == example[name] for name in NAMES))
    score = program.report.assessment.selector.score
    assert score.low < score.mean == score.high == 3


@pytest.mark.parametrize("settings", [{"voting": "majority"}, {"k": 2}, {"budget": 3}])
def test_other_settings_keep_answers_whole(engine, settings):
    assert not compiled(engine, **settings)(text="order 7").aps.merged


def test_a_plain_answer_has_no_further_cost(engine):
    rows = [row.copy(source={"page": 1}) for row in examples()]
    estimates = [aps(metric=Judge(), k=k).estimate(student(), trainset=rows) for k in (1, 3)]
    assert estimates[0] == estimates[1]
    assert "field" not in str(aps(k=3).compile(student(), trainset=rows).report)


@pytest.mark.parametrize("is_async", [False, True])
def test_what_is_streamed_is_what_is_returned(engine, is_async):
    program = compiled(engine)

    async def heard():
        stream = dspy.streamify(
            program, stream_listeners=[StreamListener("first")], is_async_program=is_async
        )
        *chunks, prediction = [value async for value in stream(text="order 9")]
        return "".join(c.chunk for c in chunks if isinstance(c, StreamResponse)), prediction.first

    assert asyncio.run(heard()) == ("", "90")
    engine.reply = extractor(lambda number, voter: [])
    assert asyncio.run(heard()) == ("90", "90")


# The merge itself.


def merge(values, annotation=object):
    outputs = {"value": pydantic.fields.FieldInfo.from_annotation(annotation)}
    predictions = [dspy.Prediction(reasoning=str(place), value=v) for place, v in enumerate(values)]
    return FieldVote(AnswerReader(), outputs).merge(predictions)


class Bill(pydantic.BaseModel):
    net: int
    tax: int
    total: int = pydantic.Field(alias="Total")

    @pydantic.model_validator(mode="after")
    def adds_up(self):
        assert self.net + self.tax == self.total
        return self


class InCents(Order):
    @pydantic.field_validator("first")
    @classmethod
    def from_dollars(cls, value):
        return 100 * value


class Cash(TypedDict):
    change: int
    paid: int


class Card(TypedDict):
    number: int
    paid: int


class Gift(TypedDict):
    code: int
    paid: int


@dataclass
class Parcel:
    order: Order | None
    tags: list[str]


def order(*values, kind=Order):
    return kind(**dict(zip(NAMES, values, strict=True)))


@pytest.mark.parametrize(
    ("values", "annotation"),
    [
        ([Bill(net=net, tax=tax, Total=net + tax) for net, tax in ((1, 2), (2, 1), (1, 1))], Bill),
        ([order(*values, kind=InCents) for values in ((9, 2, 3), (1, 9, 3), (1, 2, 9))], InCents),
        ([{"change": 1, "paid": 2}, {"number": 1, "paid": 2}, {"code": 1, "paid": 2}], Cash | Card | Gift),
    ],
)
def test_a_merge_that_is_not_valid_gives_the_best_ranked_prediction(values, annotation):
    merged = merge(values, annotation)
    assert (merged.place, merged.is_new) == (0, False) and merged.prediction.value is values[0]


def test_nested_records_vote_by_field_and_lists_whole():
    orders = [None, order(9, 2, 3), order(1, 9, 3), order(1, 2, 9)]
    tags = [["a"], ["a", "b"], ["b"], ["a", "b"]]
    merged = merge(list(map(Parcel, orders, tags)))
    assert merged.is_new and merged.prediction.value == Parcel(order(1, 2, 3), ["a", "b"])


def test_free_text_comes_from_the_voter_that_agrees_with_the_rest():
    merged = merge([{"why": why, "label": label} for why, label in (("a", "x"), ("b", "y"), ("c", "y"))])
    assert (merged.prediction.reasoning, merged.prediction.value["why"], merged.is_new) == ("1", "b", False)


@given(
    st.lists(st.dictionaries(st.sampled_from(NAMES), st.none() | st.integers(0, 2)), min_size=1, max_size=5)
)
def test_each_field_has_a_value_that_no_other_outvotes(records):
    result = merge(records).prediction.value
    for name in NAMES:
        votes = [record.get(name, "absent") for record in records]
        assert votes.count(result.get(name, "absent")) == max(map(votes.count, votes))
