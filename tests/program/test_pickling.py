"""`save_program=True` and MLflow's `log_model` hold no key, and what they save runs in a new process."""

import copy
import json
import pickle
import re
import shutil
from pathlib import Path

import cloudpickle
import dspy
import pytest

from aps_dspy import APS, APSError, PlainAdapter, Variant, local_lm, text_match
from aps_dspy.evaluators.transformer import TransformerScorer, folder_hash
from aps_dspy.selection import Policy
from aps_dspy.variants.variant import Demos
from tests.fakes import ADD, MULTIPLY, Engine, aps, copier, examples, lm_of, rankings, student, tickets
from tests.fixed_selector import selector_of
from tests.pickles import NEW_KEY, QUESTION, in_new_process, keyless, reloaded, stored
from tests.server import KEY

VENDORS_KEY = "vendor-0123456789abcdef"


@pytest.mark.slow
def test_a_whole_program_runs_in_a_new_process_with_the_key_of_the_environment(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    own, other, hidden = student(), dspy.ChainOfThought("question -> answer"), keyless(server)
    own.set_lm(keyless(server))
    other.set_lm(keyless(server, "openai/gpt-4.1"))
    bound = {
        "models": {"big": keyless(server, "openai/gpt-4o")},
        "programs": {"other": other, "closure": lambda question: hidden(f"{ADD} {question}")[0]},
    }
    variants = [Variant(prompt=ADD, demos=Demos(count=2)), Variant(model="big")]
    variants += [Variant(program="other"), Variant(program="closure")]
    program = selector_of(own, variants, k=4, **bound)

    class Parent(dspy.Module):
        def __init__(self):
            self.steps = [program]

        def forward(self, question):
            return self.steps[0](question=question)

    Parent()(question="A customer's secret: what is the sum of 1 and 2?")
    Parent().save("parent", save_program=True)
    for private in (KEY, "customer's secret"):
        assert private.encode() not in stored("parent")

    server.bodies.clear()
    assert Parent()(question=QUESTION).answer == "42" and server.keys == {f"Bearer {KEY}"}
    live = sorted(map(json.dumps, server.bodies))
    server.bodies.clear()
    server.keys.clear()
    lms = dspy.load("parent", allow_pickle=True).steps[0].bindings.lms
    assert {lm.kwargs["api_base"] for lm in lms} == {server.url}
    code = f"import dspy; print(dspy.load('parent', allow_pickle=True)(question={QUESTION!r}).answer)"
    assert in_new_process(code) == 42
    assert len(live) == 4 and sorted(map(json.dumps, server.bodies)) == live
    assert server.keys == {f"Bearer {NEW_KEY}"}


def test_a_compiled_selector_comes_back_with_all_that_it_learned(engine):
    program = aps(k=2).compile(student(), trainset=examples())
    again = reloaded(program)
    assert rankings(again) == rankings(program) and str(again.report) == str(program.report)
    assert again(question=QUESTION).answer == "42"


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": KEY},
        {"headers": {"Authorization": f"Bearer {KEY}"}},
        {"extra_headers": {"X-Gateway": KEY, "anthropic-beta": "kept"}},
        {"extra_query": {"api-key": KEY, "version": "kept"}},
        {"extra_body": {"access_token": KEY, "guided_json": {"keywords": "kept"}}},
        {"azure_ad_token_provider": lambda key=KEY: key},
        {"vertex_credentials": {"private": KEY}},
    ],
)
def test_no_setting_carries_a_key_into_the_pickle(settings):
    original = dspy.Predict("question -> answer", **settings)
    original.lm = dspy.LM("openai/gpt-4o-mini", temperature=0.3, **settings)
    original.embedder = dspy.Embedder("openai/text-embedding-3-small", **settings)
    again = reloaded(selector_of(original, [ADD]))
    assert KEY.encode() not in stored("program")
    assert again.student.lm.kwargs["temperature"] == 0.3
    assert ("kept" in str(again.student.lm.kwargs)) == ("kept" in str(settings))
    assert original.lm.kwargs.items() >= settings.items()


def test_copies_keep_their_keys(server):
    original = student()
    original.set_lm(server.lm())
    program = selector_of(original, [ADD, Variant(model="big")], models={"big": server.lm()})
    assert KEY.encode() not in pickle.dumps(program)
    for twin in (program, program.deepcopy(), copy.deepcopy(program), copy.copy(program)):
        assert twin(question=QUESTION).answer == "42"
        assert twin.bindings.models["big"].kwargs["api_key"] == KEY
    assert server.keys == {f"Bearer {KEY}"}
    twin = program.deepcopy()
    assert twin.student is twin.selection.bindings.student is not program.student


def test_an_address_is_kept_without_its_login_and_a_model_can_be_given_again(server):
    lm = server.lm(api_base=server.url.replace("//", "//me:hunter2@") + "?code=hunter2")
    again = reloaded(selector_of(student(), [Variant(prompt=ADD, model="big")], models={"big": lm}))
    assert b"hunter2" not in stored("program")
    assert again.bindings.models["big"].kwargs["api_base"] == server.url
    with pytest.raises(APSError, match=r"no such name: \['large'\].*\['big'\]"):
        again.bind(models={"large": server.lm()})
    again.bind(models={"big": server.lm()})
    assert again(question=QUESTION).answer == "42" and server.keys == {f"Bearer {KEY}"}


def test_a_key_that_cant_be_taken_out_is_refused_and_the_old_pickle_stays(server):
    selector_of(student(), [ADD]).save("program", save_program=True)
    before, original = stored("program"), student()
    original.search = lambda query, key=KEY: [query]
    with dspy.context(lm=server.lm()), pytest.raises(RuntimeError, match="hold the key api_key") as caught:
        selector_of(original, [ADD]).save("program", save_program=True)
    assert KEY not in str(caught.value) and stored("program") == before


class GatewayEngine:
    def __init__(self, api_key=None):
        self.api_key = api_key

    def complete(self, request):
        raise NotImplementedError


class SavingEngine(GatewayEngine):
    def dump_state(self):
        return {}

    @classmethod
    def load_state(cls, state):
        return cls()


def test_an_engine_of_the_users_is_saved_by_its_state_or_refused_for_its_key():
    def on(engine):
        return selector_of(student(), [Variant(model="own")], models={"own": dspy.LM("own", engine=engine)})

    assert reloaded(on(SavingEngine(KEY))).bindings.models["own"].engine.api_key is None
    with pytest.raises(RuntimeError, match="hold the key api_key"):
        reloaded(on(GatewayEngine(KEY)))


def test_the_embedded_model_is_saved_by_its_name():
    from tests.models.tiny import tiny_model

    tiny_model("tiny")
    program = selector_of(student(), [Variant(model="own")], models={"own": local_lm("tiny", max_tokens=8)})
    with dspy.context(adapter=PlainAdapter()):
        answer = program(question=QUESTION).answer
        assert reloaded(program)(question=QUESTION).answer == answer
    assert len(stored("program")) < 20_000 < len(stored("tiny"))


def test_a_trained_evaluator_travels_in_the_pickle():
    from transformers import AutoModelForSequenceClassification

    from tests.models.tiny import tiny_model

    tiny_model("weights")
    AutoModelForSequenceClassification.from_pretrained("weights", num_labels=1).save_pretrained("weights")
    weights = {"folder": "weights", "sha256": folder_hash(Path("weights"))}
    scorer = TransformerScorer(prompts=(ADD, MULTIPLY), max_length=64, **weights)
    program = selector_of(student(), [ADD, MULTIPLY])
    program.selection.policy = Policy(variants=program.variants, scorer=scorer)
    program.save("program", save_program=True)
    expected = rankings(program)
    shutil.rmtree("weights")
    assert rankings(dspy.load("program", allow_pickle=True)) == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_mlflow_stores_no_key_or_history_and_its_models_run_in_a_new_process(server, mlflow, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    configured = server.lm(api_base=None)
    with dspy.context(lm=configured):
        program = selector_of(
            student(), [ADD, Variant(model="big"), f"{ADD} Twice."], k=3, models={"big": keyless(server)}
        )
        program(question="A customer's secret: what is the sum of 1 and 2?")
        uris = [
            mlflow.dspy.log_model(
                program, name="selector", pip_requirements=["aps-dspy"], use_dspy_model_save=builtin
            ).model_uri
            for builtin in (False, True)
        ]
        plain = mlflow.dspy.log_model(program.export(ADD), name="plain", pip_requirements=["dspy"]).model_uri
    with dspy.context(lm=server.lm(api_key=VENDORS_KEY)):
        at_vendor = mlflow.dspy.log_model(selector_of(student(), [ADD]), name="own", pip_requirements=[])
    for private in (KEY, VENDORS_KEY, "customer's secret"):
        assert private.encode() not in stored(".")
    assert configured.history and copy.deepcopy(configured).kwargs["api_key"] == KEY
    assert KEY.encode() in cloudpickle.dumps(server.lm())

    server.keys.clear()
    code = f"""
import json, sys, mlflow
plain = mlflow.dspy.load_model({plain!r})(question={QUESTION!r}).toDict()
assert "aps_dspy" not in sys.modules
served = [mlflow.pyfunc.load_model(uri).predict({{"question": {QUESTION!r}}}) for uri in {uris}]
loaded = [mlflow.dspy.load_model(uri)(question={QUESTION!r}).toDict() for uri in {uris}]
try:
    mlflow.pyfunc.load_model({at_vendor.model_uri!r}).predict({{"question": {QUESTION!r}}})
except Exception as error:
    print(json.dumps([plain, *served, *loaded, str(error)]))
"""
    *answers, refusal = in_new_process(code, MLFLOW_ALLOW_MODEL_CODE_EXECUTION="true")
    assert answers == [{"answer": "42"}] * 5 and "saved without its key" in refusal
    assert server.keys == {f"Bearer {NEW_KEY}"}


def test_mlflows_trace_names_the_variants_and_the_chosen_one(mlflow):
    program = selector_of(student(), [MULTIPLY, ADD, f"{ADD} Twice."], k=3)
    mlflow.dspy.autolog()
    try:
        with dspy.context(lm=lm_of(Engine())):
            program(question=QUESTION)
    finally:
        mlflow.dspy.autolog(disable=True)
    spans = mlflow.get_trace(mlflow.get_last_active_trace_id()).data.spans
    asked = {span.span_id: span.inputs["variant"] for span in spans if span.name == "AskVariant.forward"}
    assert sorted(asked.values()) == sorted(variant.name for variant in program.variants)
    assert {span.parent_id for span in spans if span.name == "Predict.forward"} == asked.keys()
    assert [span.inputs["variant"] for span in spans if span.name == "ChosenVariant.forward"] == [repr(ADD)]
    assert spans[0].outputs == {"answer": "42"}


@pytest.fixture
def mlflow(monkeypatch, tmp_path):
    """MLflow with its store in the test's folder. It sends nothing anywhere."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_TRACE_LOGGING", "false")
    monkeypatch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    import mlflow

    yield mlflow
    mlflow.end_run()


def test_a_pickle_names_only_public_entry_points(engine):
    engine.reply = copier
    optimizer = APS(
        text_match,
        max_calls=300,
        k=2,
        models={"embedded": lm_of(Engine(copier), "fake/other")},
        programs={"rule": lambda question: "billing"},
    )
    program = optimizer.compile(dspy.ChainOfThought("question -> answer"), trainset=tickets(30))
    program.bind(models={"embedded": local_lm("HuggingFaceTB/SmolLM2-135M-Instruct")})
    program.save("program", save_program=True)
    names = set(re.findall(rb"aps_dspy[\w.]*:?", stored("program")))
    assert names == {b"aps_dspy:"}
