import csv
import os
import shutil
from functools import partial
from pathlib import Path

import dspy
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from aps_dspy import APSError, Comparison, Outcome, PlainAdapter, Results, TransformerEvaluator
from aps_dspy.baselines import OPRO, FixedPrompt, NaivePrompt, Original, Peer
from aps_dspy.comparison.records import Item, Trial
from aps_dspy.spending.spend import Spend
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
    again = compare(seeds=(0, 1), run_dir="run")
    assert again.summaries == results.summaries and not engine.texts
    assert "reused from an earlier run" in str(again.without_text()) and "reused" not in str(results)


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


@pytest.mark.parametrize(("wins", "losses"), [(9, 2), (7, 1), (5, 0), (1, 0)])
def test_one_graded_tie_does_not_make_a_difference_significant(wins, losses):
    a, b = [1] * wins + [0] * losses + [1] * 50, [0] * wins + [1] * losses + [1] * 50
    (exact_pair,), (graded,) = scored(a=a, b=b).differences, scored(a=[*a, 0.5], b=[*b, 0.5]).differences
    assert graded.test == "paired bootstrap" and graded.p == pytest.approx(exact_pair.p)


def test_the_verdict_says_when_failures_flatter_the_leader():
    results = scored(a=[1] * 10 + [0] * 8 + [None] * 82, b=[1] * 18 + [0] * 82, c=[None] * 100)
    assert results.verdict.endswith("On the inputs where neither failed, it is significantly worse than b.")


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


def test_holms_correction_matches_a_worked_example():
    results = scored(a=[1] * 20, b=[0] * 7 + [1] * 13, c=[0] * 8 + [1] * 12)
    assert [pair.p for pair in results.differences] == [2 / 2**7, 2 / 2**8, 1]
    assert [pair.adjusted_p for pair in results.differences] == [4 / 2**7, 6 / 2**8, 1]


def test_old_results_count_twins_once_with_or_without_their_text():
    stored = scored(a=[1] * 15, b=[0] * 15).to_json() | {"version": 1}
    forms = ["What is {} + 1?", "what is {}+1", "Please answer: What is {} + 1? Thanks"]
    stored["items"] = [{"id": "x", "input": form.format(n)} for n in range(5) for form in forms]
    results = Results.from_json(stored)
    for version in (results, Results.from_json(results.without_text().to_json())):
        (pair,) = version.differences
        assert (pair.wins, pair.significant) == (5, False) and "5 distinct inputs" in str(version)
        assert version.summaries[0].score == scored(a=[1] * 5).summaries[0].score


@pytest.mark.parametrize("name", Results.FILES)
@pytest.mark.parametrize("earlier_results", [False, True])
def test_writing_never_replaces_a_file_of_the_users(name, earlier_results):
    results, own = scored(a=[1, 0]), Path("out", name)
    own.parent.mkdir()
    if earlier_results:
        results.save("out/results.json")
    own.write_text("question,answer\n")
    for step in (Results.check_folder, results.write):
        with pytest.raises(APSError, match=f"{name} is not a file that APS wrote"):
            step("out")
    assert own.read_text() == "question,answer\n"


def test_writing_replaces_earlier_results():
    scored(a=[1, 0]).write("out")
    scored(b=[None, None]).write("out")
    assert list(Results.load("out/results.json").by_method) == ["b"]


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


def test_results_of_version_2_open():
    results = Results.load(Path(__file__).parents[1] / "fixtures" / "v2" / "results.json")
    results.write("out")
    assert (len(results.items), results.distinct_inputs, results.leader.method) == (8, 6, "APS")
    assert results.leader.dollars > 0 and results.trials[1].prompts[1] == "big"


def rule(question):
    return "no idea"


def test_notes_for_publishing_quote_no_prompt_or_request():
    stored = scored(a=[1]).to_json()
    stored["trials"][0]["notes"] = [
        "The writer's: 'Use Ann\\'s…' #1f, \"It's 4\", big.",
        "None.\nRequest:\n  Ann",
    ]
    notes = Results.from_json(stored).without_text().trials[0].notes
    assert notes == ["The writer's: (left out) #1f, (left out), big.", "None."]


def test_only_the_heat_map_that_the_page_shows_is_made(engine):
    assert [(t.method, t.seed) for t in compare(seeds=(3, 4)).trials if t.heat_map] == [("fixed", 3)]
