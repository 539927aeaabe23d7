import csv
import os
import shutil
from functools import partial
from pathlib import Path

import dspy
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from aps_dspy import APSError, Comparison, PlainAdapter, Results, TransformerEvaluator
from aps_dspy.baselines import OPRO, FixedPrompt, NaivePrompt, Original, Peer
from tests.comparison.scored import scored
from tests.fakes import ADD, MULTIPLY, PROMPTS, Engine, aps, exact, examples, formatted, lm_of, solve, student
from tests.server import KEY

MARKUP = "<img src=x onerror=\"document.title='broken'\"></script> $x_1$"


def compare(rows=None, prompts=PROMPTS, name="APS", **settings):
    methods = {
        "original": Original(metric=exact),
        "fixed": FixedPrompt(metric=exact, prompts=prompts),
        name: aps(prompts=prompts),
    }
    comparison = Comparison(methods=methods, metric=exact, **settings)
    return comparison.run(student(), trainset=examples(), testset=rows or examples(30, start=38))


@pytest.mark.slow
def test_shared_replies_are_paid_once_and_charged_in_full(engine):
    results = compare(seeds=(0, 1), run_dir="run")
    assert [(s.score.mean, s.compile_calls) for s in results.summaries] == [(0, 0), (0.5, 120), (1, 120)]
    assert len(engine.texts) == len(set(engine.texts)) <= 120 + 90
    assert results.overlap == 2 and results.verdict.startswith("APS")
    assert [pair.worse for pair in results.leads if pair.significant] == ["original", "fixed"]
    assert "better than original, fixed" in results.verdict
    engine.texts.clear()
    again = compare(seeds=(0, 1), run_dir="run")
    assert again.summaries == results.summaries and not engine.texts
    assert "reused from an earlier run" in str(again.without_text()) and "reused" not in str(results)


def test_the_dollar_cap_covers_the_whole_comparison(server):
    with dspy.context(lm=server.lm(max_tokens=20)), pytest.raises(APSError, match="reached max_dollars"):
        compare(max_dollars=0.001, run_dir="run")
    assert 20 < len(server.bodies) < 100


def test_every_format_is_written_with_no_key_and_no_live_formula(server):
    with dspy.context(lm=server.lm()):
        results = compare(name="=APS_1|*")
    results.write("out")
    assert Results.load("out/results.json").summaries == results.summaries
    texts = {path.name: path.read_text(encoding="utf-8-sig") for path in Path("out").iterdir()}
    assert KEY not in "".join(texts.values()) and "127.0.0.1" not in "".join(texts.values())
    assert list(csv.DictReader(texts["results.csv"].splitlines()))[2]["method"] == "'=APS_1|*"
    assert r"=APS\_1\|\*" in texts["results.md"] and r"=APS\_1" in texts["results.tex"]
    assert results.versions["dspy"] and results.settings["test"]["hash"] and results.settings["adapter"]
    assert "What is the" not in results.without_text().model_dump_json()


def test_results_for_publishing_hold_nothing_that_could_quote_the_data(engine):
    engine.reply = lambda text: (
        "Take What is the sum of 4 and 4? as a guide." if "Your task" in text else text
    )
    with dspy.context(adapter=PlainAdapter()):
        results = compare(prompts=None)
    results.without_text().write("out")
    assert (
        "sum of 4 and 4" in results.trials[-1].prompts[1]
        and "what" in results.trials[0].outcomes[0].answer.lower()
    )
    assert not [path.name for path in Path("out").iterdir() if "sum of" in path.read_text(encoding="utf-8")]
    assert Results.load("out/results.json").summaries == results.summaries


def test_the_results_say_what_each_method_ran(engine):
    few_shot = Peer(optimizer=dspy.LabeledFewShot(k=3), metric=exact, prices={"fake/model": (1, 2)})
    comparison = Comparison(methods={"few-shot": few_shot, "naive": NaivePrompt(metric=exact)}, metric=exact)
    told = dspy.Predict(dspy.Signature("question -> answer", "Be kind."))
    results = comparison.run(told, trainset=examples(), testset=examples(2, start=50))
    results.write("out")
    page, settings = Path("out/report.html").read_text(encoding="utf-8"), results.settings
    assert "With 3 few-shot demos" in page and "Written for each input" in page
    assert settings["program"]["predictors"]["self"]["instructions"] == "Be kind."
    assert settings["methods"]["few-shot"]["optimizer"] == {"class": "LabeledFewShot", "k": 3}
    assert settings["methods"]["few-shot"]["prices"] == {"fake/model": [1, 2]}


def test_an_unreadable_reply_is_not_the_best_under_a_metric_below_zero(engine):
    def closeness(example, prediction):
        return -abs(prediction.answer - int(example.answer))

    def reply(text):
        return ADD if "<instruction>" in text else "0" if text.startswith(ADD) else "No number."

    engine.reply = reply
    methods = {"original": Original(metric=closeness), "OPRO": OPRO(metric=closeness, max_calls=100)}
    with dspy.context(adapter=PlainAdapter()):
        results = Comparison(methods=methods, metric=closeness).run(
            dspy.Predict("question -> answer: int"), trainset=examples(), testset=examples(12, start=50)
        )
    assert results.leader.method == "OPRO" and results.trials[1].prompts[0] == ADD


def test_a_mistake_in_the_set_up_is_refused_before_any_call(engine, tmp_path):
    methods = {"original": Original(metric=exact), "APS": aps(evaluator=TransformerEvaluator(str(tmp_path)))}
    run = partial(
        Comparison(methods=methods, metric=exact).run, student(), trainset=examples(), testset=examples(3)
    )
    with pytest.raises(APSError, match="2 ids for 3"):
        run(ids=["a", "b"])
    with pytest.raises(APSError, match="can't be loaded"):
        run()
    with pytest.raises(APSError, match="needs the optimizer"):
        Peer(metric=exact)
    assert not engine.requests


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and chromedriver")
def test_the_report_in_a_browser_keeps_markup_as_text_and_searches(engine):
    engine.reply = lambda text: MARKUP if solve(text) == "0" else solve(text)
    with dspy.context(adapter=PlainAdapter()):
        compare(prompts=[*PROMPTS, MARKUP]).write("out")
    options = webdriver.ChromeOptions()
    for flag in ["--headless", "--disable-background-networking", *["--no-sandbox"] * (os.getuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(Path("out/report.html").resolve().as_uri())
        assert browser.title != "broken" and browser.find_element(By.TAG_NAME, "h1").text.startswith(
            "APS scores"
        )
        assert [
            image.get_property("naturalWidth") > 0 for image in browser.find_elements(By.TAG_NAME, "img")
        ] == [True] * 3
        browser.find_element(By.ID, "search").send_keys("SUM OF 44 ")
        (item,) = [item for item in browser.find_elements(By.CLASS_NAME, "item") if item.is_displayed()]
        item.click()
        assert MARKUP in item.text and browser.find_element(By.TAG_NAME, "body").text.count(MARKUP) >= 2


def reworded(rows):
    return [
        row.copy(question=f"Please answer: {row.question.lower()}").with_inputs("question") for row in rows
    ]


def test_twins_count_once_in_the_test_set_and_as_overlap_with_training(engine):
    rows = examples(5, start=39)
    methods = {"original": Original(metric=exact), "APS": aps()}
    results = Comparison(methods=methods, metric=exact).run(
        student(), trainset=[row.toDict() for row in examples()], testset=rows * 3 + reworded(rows)
    )
    (pair,) = results.without_text().differences
    assert (results.distinct_inputs, results.overlap, pair.wins, pair.significant) == (5, 4, 5, False)
    assert "4 of the 20 test inputs repeat a training input, or nearly do." in results.caveats


def test_models_and_programs_are_compared_in_dollars(engine):
    big = lm_of(Engine(lambda text: formatted(text, solve(f"{ADD} {MULTIPLY} {text}"))), "fake/big")
    prices = {"fake/model": (1, 2), "big": (100, 200)}
    methods = {
        "original": Original(metric=exact, prices=prices),
        "APS": aps(prompts=[], demos=False, models={"big": big}, programs={"rule": rule}, prices=prices),
    }
    results = Comparison(methods=methods, metric=exact).run(
        student(), trainset=examples(), testset=examples(8, start=50)
    )
    original, routed = results.summaries
    assert routed.score.mean == 1 and routed.dollars > 10 * original.dollars > 0 < routed.compile_dollars
    assert results.settings["models"] == ["fake/big", "fake/model"]
    assert results.trials[1].prompts == ["", "big", "rule"]
    results.write("out")
    assert "cost/1,000 inputs" in str(results) and "dollars" in Path("out/results.csv").read_text("utf-8")
    assert Results.load("out/results.json").summaries == results.summaries
    assert "cost/1,000" not in str(scored(a=[1, 0]))


def rule(question):
    return "no idea"


def test_only_the_heat_map_that_the_page_shows_is_made(engine):
    assert [(t.method, t.seed) for t in compare(seeds=(3, 4)).trials if t.heat_map] == [("fixed", 3)]
