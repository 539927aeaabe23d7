import csv
import os
import shutil
from pathlib import Path

import dspy
import pytest
from aps_dspy.baselines import FixedPrompt, Original
from selenium import webdriver
from selenium.webdriver.common.by import By

from aps_dspy import APSError, Comparison, Outcome, PlainAdapter, Results
from aps_dspy.comparison.records import Item, Trial
from aps_dspy.report import Spend
from tests.fakes import PROMPTS, aps, exact, examples, solve, student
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


def scored(**scores):
    trials = [
        Trial(method=name, seed=0, compile=Spend(), outcomes=list(map(Outcome, row)))
        for name, row in scores.items()
    ]
    items = [Item(id=str(i)) for i in range(len(trials[0].outcomes))]
    return Results(settings={}, versions={}, overlap=0, items=items, trials=trials)


def test_shared_replies_are_paid_once_and_charged_in_full(engine):
    results = compare(seeds=(0, 1), run_dir="run")
    assert [(s.score.mean, s.compile_calls) for s in results.summaries] == [(0, 0), (0.5, 120), (1, 120)]
    assert len(engine.texts) == len(set(engine.texts)) <= 120 + 90
    assert (
        results.overlap == 2
        and "APS scores highest" in results.verdict
        and "better than original, fixed" in results.verdict
    )
    engine.texts.clear()
    assert compare(seeds=(0, 1), run_dir="run").summaries == results.summaries and not engine.texts


def test_five_wins_and_no_loss_is_not_significant():
    (pair,) = scored(a=[1] * 180, b=[0] * 5 + [1] * 175).differences
    assert (pair.test, pair.p, pair.significant) == ("exact McNemar", 0.0625, False)


def test_p_values_are_corrected_and_graded_scores_bootstrapped():
    results = scored(a=[1] * 20, b=[0] * 6 + [1] * 14, c=[0.1, 0.3] * 10)
    exact_pair, graded, _ = results.differences
    assert exact_pair.p < 0.05 and exact_pair.adjusted_p >= exact_pair.p
    assert (
        graded.test == "paired bootstrap"
        and graded.adjusted_p == 3 * graded.p
        and 0.7 < graded.gain.low < 0.8
    )


def test_a_failed_request_is_left_out_and_said_so():
    results = scored(a=[1, 1, None, None], b=[1, 1, 1, 1])
    assert results.summaries[0].score.mean == 1 and results.differences[0].wins == 0
    assert "2 failed requests are left out" in str(results)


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
