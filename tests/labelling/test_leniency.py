"""Votes agree where the metric sees one answer, and only there."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import dspy
import pydantic
import pytest
from dspy.evaluate import answer_exact_match
from dspy.experimental import Choice, Noul, Score

from aps_dspy import APS, APSError, LinearEvaluator, PromptSelector, label_match, number_match, text_match
from tests.fakes import Engine, exact, lm_of

VOTERS = [f"Voter {n}." for n in range(3)]
SETTINGS = {"prompts": VOTERS, "racing": False, "evaluator": LinearEvaluator(features="words")}
COUNTING = {"k": 3, "voting": "majority"}


def student_of(annotation):
    fields = {"text": (str, dspy.InputField()), "answer": (annotation, dspy.OutputField(desc="Which?"))}
    return dspy.Predict(dspy.make_signature(fields))


def written(answer):
    return f"<answer>{answer if isinstance(answer, str) else json.dumps(answer)}</answer>"


def cases(golds, count=8):
    rows = (dspy.Example(text=f"case {n}", answer=golds[n % len(golds)]) for n in range(count))
    return [row.with_inputs("text") for row in rows]


def numbers(text):
    """Of the case and of the voter. The original is voter 3."""
    return int(re.findall(r"case (\d+)", text)[-1]), int((re.findall(r"Voter (\d)", text) or [3])[0])


def compiled(engine, metric, annotation, golds, replies=None, wrong="0", **settings):
    """Voters give the gold answer, or that of `replies` in its place. One errs, so that they differ."""

    def reply(text):
        case, voter = numbers(text)
        right = replies or golds
        return written(wrong if case == voter == 0 else right[case % len(right)])

    engine.reply = reply
    optimizer = APS(metric, **SETTINGS | COUNTING | settings)
    return optimizer.compile(student_of(annotation), trainset=cases(golds))


def agree(engine, program, first, second):
    """Two voters are asked together, and a third only if they differ."""
    waiting = [first, first, second]
    engine.reply = lambda text: written(waiting.pop())
    one, other, *_ = program(text="case 99").aps.votes
    assert one is not None and other is not None
    return one == other


def by(normal):
    return lambda example, prediction: normal(prediction.answer) == normal(example.answer)


def overlap(example, prediction):
    found, gold = set(prediction.answer), set(example.answer)
    return 2 * len(found & gold) / (len(found) + len(gold))


def reciprocal_rank(example, prediction):
    return next((1 / rank for rank, item in enumerate(prediction.answer, 1) if item in example.answer), 0)


def words(text):
    return {word.strip() for word in text.split(",")}


class Release(pydantic.BaseModel):
    version: str
    price: str
    tags: list[str]
    steps: list[str]


@dataclass
class Tagged:
    tags: list[str]


def release_right(example, prediction):
    gold, found = Release.model_validate(example.answer), prediction.answer
    same = (gold.version, gold.steps, float(gold.price)) == (found.version, found.steps, float(found.price))
    return same and set(gold.tags) == set(found.tags)


RELEASE = {"version": "1.10", "price": "2.50", "tags": ["a", "b"], "steps": ["x", "y"]}
VERSIONS, LISTS, PAIRS = ["1.10", "2.3"], [["a"], ["b", "c"]], [[["a", "b"], ["c", "d"]]]
AB, BA = ["a", "b"], ["b", "a"]

# The metric, the output's type, gold answers, pairs of replies that agree and pairs that don't.
METRICS = {
    "exact text": (
        *(exact, str, [*VERSIONS, "1000", "Ulm"]),
        [("1.10", "<think>1.1?</think>1.10")],
        [("1.10", "1.1"), ("1,000", "1000"), ("007", "7"), ("Ulm", "ulm"), ("**Ulm**", "Ulm")],
    ),
    "text_match": (text_match, str, VERSIONS, [("**Ulm**", "ulm")], [("1.10", "1.1"), ("1,000", "1000")]),
    "label_match": (label_match, str, VERSIONS, [("Ulm.", "ulm")], [("1.10", "1.1")]),
    "number_match": (number_match, str, VERSIONS, [("1.10", "So it is 1.1.")], [("1.10", "1.2")]),
    "value": (by(float), str, VERSIONS, [("1.10", "1.1"), ("007", "7")], [("1.10", "1.2")]),
    "value of a gold number": (by(float), str, [18, 7], [("18", "18.00")], [("18", "180")]),
    "value with commas": (
        *(by(lambda text: float(text.replace(",", ""))), str, ["5", "1200"]),
        [("1,000.0", "1000")],
        [("1,000", "100")],
    ),
    "any case": (by(str.lower), str, ["Ulm", "1.10"], [("KIEL", "kiel")], [("1.10", "1.1")]),
    "DSPy's": (answer_exact_match, str, ["Ulm", "1.5"], [("**Kiel.**", "kiel")], [("1.10", "1.1")]),
    "exact list": (exact, list[str], LISTS, [(AB, AB)], [(AB, BA), (["1.10"], ["1.1"])]),
    "set": (by(set), list[str], LISTS, [(AB, BA), (AB, ["b", "a", "b"])], [(AB, ["A", "b"])]),
    "sorted": (by(sorted), list[str], LISTS, [(AB, BA)], [(AB, ["b", "a", "b"])]),
    "overlap": (overlap, list[str], LISTS, [(AB, BA)], [(AB, ["a"])]),
    "ranks": (reciprocal_rank, list[str], LISTS, [(AB, AB)], [(AB, BA)]),
    "tuple": (by(sorted), tuple[str, ...], LISTS, [(AB, BA)], [(AB, ["a"])]),
    "set of pairs": (
        *(by(lambda pairs: set(map(tuple, pairs))), list[tuple[str, str]], PAIRS),
        [([AB, ["x", "y"]], [["x", "y"], AB])],
        [([AB], [BA])],
    ),
    "list of sets": (
        *(by(lambda groups: list(map(set, groups))), list[list[str]], PAIRS),
        [([AB], [BA])],
        [([AB, ["x", "y"]], [["x", "y"], AB])],
    ),
    "set as text": (by(words), str, ["a", "b, c"], [("a, b", "b, a")], [("a, b", "a, c")]),
    "record": (
        *(release_right, Release, [RELEASE]),
        [(RELEASE, RELEASE | {"price": "2.5", "tags": BA})],
        [(RELEASE, RELEASE | {"version": "1.1"}), (RELEASE, RELEASE | {"steps": ["y", "x"]})],
    ),
    "dataclass": (
        lambda example, prediction: set(example.answer["tags"]) == set(prediction.answer.tags),
        *(Tagged, [{"tags": AB}]),
        [({"tags": AB}, {"tags": BA})],
        [({"tags": AB}, {"tags": ["a"]})],
    ),
    "dict with any keys": (
        *(by(lambda groups: {k: set(v) for k, v in groups.items()}), dict[str, list[str]], [{"x": AB}]),
        [({"new": AB}, {"new": BA})],
        [({"new": AB}, {"old": AB})],
    ),
}


@pytest.mark.parametrize("name", METRICS)
def test_votes_agree_as_the_metric_does_also_when_loaded_or_fitted(engine, name):
    metric, annotation, golds, alike, unlike = METRICS[name]
    program = compiled(engine, metric, annotation, golds, run_dir="run")
    program.save("selector.json")
    loaded = PromptSelector(student_of(annotation))
    loaded.load("selector.json")
    fitted = APS(metric, **SETTINGS | COUNTING).fit(student_of(annotation), "run")
    for selector in (program, loaded, fitted):
        assert [pair for pair in alike if not agree(engine, selector, *pair)] == []
        assert [pair for pair in unlike if agree(engine, selector, *pair)] == []


def test_a_compile_with_one_vote_can_be_fitted_with_more(engine):
    compiled(engine, by(set), list[str], LISTS, k=1, run_dir="run")
    assert agree(engine, APS(by(set), **SETTINGS | COUNTING).fit(student_of(list[str]), "run"), AB, BA)


@pytest.mark.parametrize(
    ("metric", "gold", "reply", "pair"),
    [
        (lambda e, p: words(p.answer) == set(e.answer), AB, "a, b", ("x, y", "y, x")),
        (lambda e, p: set(json.loads(p.answer)) == set(e.answer), AB, json.dumps(AB), (AB, BA)),
        (lambda e, p: p.answer.lower() in e.answer, ["ulm", "kiel"], "ulm", ("Bonn", "bonn")),
    ],
)
def test_a_gold_list_and_a_reply_in_text(engine, metric, gold, reply, pair):
    assert agree(engine, compiled(engine, metric, str, [gold], [reply], wrong="[]"), *pair)


def test_an_extractor_of_the_users_own(engine):
    def last_word(text):
        return text.split()[-1]

    for metric, expected in ((by(last_word), False), (by(lambda text: float(last_word(text))), True)):
        program = compiled(engine, metric, str, VERSIONS, extractor=last_word)
        assert agree(engine, program, "It is 1.10", "1.1") == expected


def test_labels_in_another_order_end_the_vote_as_soon_as_the_same_order_does(engine):
    def calls(shuffles):
        def reply(text):
            case, voter = numbers(text)
            labels = ["a", "b", f"c{case}" if hash((case, voter)) % 4 else f"wrong{voter}"]
            return written(labels[voter:] + labels[:voter] if shuffles else labels)

        engine.reply = reply
        golds = [["a", "b", f"c{case}"] for case in range(30)]
        program = APS(by(set), **SETTINGS, k=4).compile(student_of(list[str]), trainset=cases(golds, 30))
        served = [program(text=f"case {n}").aps.calls for n in range(100, 120)]
        return program.report.assessment.selector.calls, served

    reported, served = calls(shuffles=True)
    assert (reported, served) == calls(shuffles=False) and 1 < reported < 4


def test_each_field_is_merged_as_the_metric_compares_it(engine):
    # No voter is wholly right. Each field has a majority only if it is compared as the metric does.
    replies = [
        RELEASE | {"version": "1.1", "price": "2.5", "tags": BA},
        RELEASE | {"price": "9", "steps": ["y", "x"]},
        RELEASE | {"tags": ["c"]},
    ]
    engine.reply = lambda text: written(replies[sum(numbers(text)) % 3])
    optimizer = APS(release_right, **SETTINGS | {"prompts": VOTERS[1:], "k": 3})
    optimizer.compile(student_of(Release), trainset=cases([RELEASE], 36)).save("selector.json")
    loaded = PromptSelector(student_of(Release))
    loaded.load("selector.json")
    for case in cases([RELEASE], 3):
        prediction = loaded(text=case.text)
        assert prediction.aps.merged and release_right(case, prediction)


@pytest.mark.parametrize("where", ["here", "in a thread", "behind except"])
def test_finding_out_costs_no_call_to_a_judge(engine, where):
    judge = Engine(lambda text: "yes")
    lm = lm_of(judge, "fake/judge")

    def here(example, prediction):
        return lm(f"Is {prediction.answer} right?") == ["yes"] and prediction.answer != "0"

    def in_a_thread(example, prediction):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(here, example, prediction).result()

    def behind_except(example, prediction):
        try:
            return here(example, prediction)
        except BaseException:
            return prediction.answer.startswith(example.answer)

    metric = {"here": here, "in a thread": in_a_thread, "behind except": behind_except}[where]
    program = compiled(engine, metric, str, VERSIONS)
    assert len(judge.requests) == len(engine.requests) == program.report.calls / 2
    assert not agree(engine, program, "1.10", "1.1") and agree(engine, program, "**Ulm**", "Ulm")


def test_a_metric_that_raises_on_a_made_up_prediction_keeps_the_compile(engine):
    program = compiled(engine, lambda e, p: p.completions.answer[0] == e.answer, str, VERSIONS)
    assert program.report.assessment.selector.score.mean == 1
    assert not agree(engine, program, "1.10", "1.1")


def test_a_file_from_before_votes_by_value_and_an_unknown_difference_is_refused(engine):
    compiled(engine, exact, str, VERSIONS).save("selector.json")
    state, loaded = json.loads(Path("selector.json").read_text()), PromptSelector(student_of(str))
    del state["selection"]["agreement"]
    loaded.load_state(state)
    assert agree(engine, loaded, "1.10", "**1.1**")
    state["selection"]["agreement"] = {"ignored": ["weather"]}
    with pytest.raises(APSError, match="weather"):
        loaded.load_state(state)


def evidence(kind, is_first, sureness):
    """What a model replies for a decision between two values."""
    first = sureness if is_first else 1 - sureness
    if kind == "noul":
        return {"noul": first}
    names = ("1.10", "1.1") if kind == "choice" else ("0", "1")
    return {"probabilities": dict(zip(names, (first, 1 - first), strict=True)), "confidence": sureness}


DECISIONS = {
    "choice": (Choice[("1.10", "New"), ("1.1", "Old")], "1.10", lambda answer: answer.value),
    "noul": (Noul, True, lambda answer: answer.value),
    "score": (Score["low", "high"], 0, lambda answer: answer.level),
}


@pytest.mark.parametrize("kind", DECISIONS)
def test_a_decision_votes_by_its_value_and_not_its_probabilities(engine, kind):
    annotation, gold, value_of = DECISIONS[kind]

    def reply(text):
        case, voter = numbers(text)
        return written(evidence(kind, hash((case, voter)) % 5 > 0, 0.6 + voter / 10 + case / 10_000))

    engine.reply = reply
    optimizer = APS(lambda e, p: value_of(p.answer) == e.answer, **SETTINGS, k=4)
    program = optimizer.compile(student_of(annotation), trainset=cases([gold], 24))
    assert "almost never agree" not in str(program.report)
    served = [program(text=f"case {n}").aps for n in range(100, 120)]
    assert max(details.calls for details in served) > 1
    assert len({vote for details in served for vote in details.votes}) == 2


def test_decisions_vote_by_value_field_by_field(engine):
    fields = {
        kind: (annotation, dspy.OutputField(desc="Which?")) for kind, (annotation, _, _) in DECISIONS.items()
    }
    student = dspy.Predict(dspy.make_signature({"text": (str, dspy.InputField()), **fields}))
    golds = {kind: gold for kind, (_, gold, _) in DECISIONS.items()}

    def reply(text):
        case, voter = numbers(text)
        wrong = list(DECISIONS)[(case + voter) % 3]
        given = {kind: evidence(kind, kind != wrong, 0.6 + voter / 10) for kind in DECISIONS}
        return "".join(f"<{kind}>{json.dumps(value)}</{kind}>" for kind, value in given.items())

    def all_right(example, prediction):
        return all(
            value_of(prediction[kind]) == example[kind] for kind, (_, _, value_of) in DECISIONS.items()
        )

    engine.reply = reply
    rows = [dspy.Example(text=f"case {n}", **golds).with_inputs("text") for n in range(36)]
    program = APS(all_right, **SETTINGS | {"prompts": VOTERS[1:], "k": 3}).compile(student, trainset=rows)
    prediction = program(text="case 99")
    assert prediction.aps.merged and all_right(rows[0], prediction)
