import json
import math
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer, OPTConfig, OPTForSequenceClassification

from aps_dspy import APS, APSError, Outcome, OutcomeTable, PromptSelector, TransformerEvaluator
from aps_dspy.evaluators.fine_tuning import preference_loss
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from tests.fakes import PROMPTS, accuracy, exact, examples, rankings, student
from tests.tables import picks, table

pytestmark = pytest.mark.slow


def test_the_loss_is_bradley_terry_with_a_margin():
    assert preference_loss(torch.tensor(2.0), torch.tensor(0.5), margin=0.5).item() == pytest.approx(
        math.log1p(math.exp(-1))
    )


def test_a_real_checkpoint_learns_a_preference_for_each_input(capsys):
    evaluator = TransformerEvaluator(
        DEFAULT_ENCODER, epochs=12, batch_size=8, learning_rate=2e-4, weights_dir="weights"
    )
    assert picks(evaluator.fit(table())) == [0, 1]
    assert not capsys.readouterr().out


def test_an_epoch_reads_each_input_with_each_prompt_once():
    read = []

    def note(module, arguments):
        if isinstance(module, torch.nn.Embedding) and module.training and module.num_embeddings > 1000:
            read.extend(tuple(row[row > 0].tolist()) for row in arguments[0])

    rows = [[Outcome(float((i + j) % 2)) for j in range(6)] for i in range(4)]
    outcomes = OutcomeTable([f"Input {i}" for i in range(4)], [f"Prompt {j}" for j in range(6)], rows)
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        TransformerEvaluator(DEFAULT_ENCODER, epochs=1, weights_dir="weights").fit(outcomes)
    assert len(read) == len(set(read)) == 4 * 6


def test_the_opt_architecture_compiles_saves_moves_and_checks_its_weights(engine):
    tokenizer = AutoTokenizer.from_pretrained(
        DEFAULT_ENCODER, model_input_names=["input_ids", "attention_mask"]
    )
    sizes = {
        "hidden_size": 32,
        "word_embed_proj_dim": 32,
        "ffn_dim": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    torch.manual_seed(0)
    OPTForSequenceClassification(
        OPTConfig(vocab_size=len(tokenizer), num_labels=1, dropout=0, init_std=0.1, **sizes)
    ).save_pretrained("opt")
    tokenizer.save_pretrained("opt")
    evaluator = TransformerEvaluator("opt", learning_rate=3e-3, margin=0.5, weights_dir="weights")
    program = APS.paper(metric=exact, prompts=PROMPTS, evaluator=evaluator, k=1).compile(
        student(), trainset=examples()
    )
    assert accuracy(program, examples(8, start=45)) == 1

    program.save("here/selector.json")
    expected = rankings(program)
    shutil.rmtree("weights")
    Path("here").rename("there")
    again = PromptSelector(student())
    again.load("there/selector.json")
    assert rankings(again) == expected
    folder = Path(
        "there",
        json.loads(Path("there/selector.json").read_text())["selection"]["policy"]["scorer"]["folder"],
    )
    (folder / "model.safetensors").write_bytes(b"other weights")
    with pytest.raises(APSError, match="have changed"):
        again.load("there/selector.json")


def test_a_missing_checkpoint_is_refused_before_any_call(engine, tmp_path):
    with pytest.raises(APSError, match="can't be loaded"):
        APS.paper(metric=exact, evaluator=TransformerEvaluator(str(tmp_path))).compile(
            student(), trainset=examples()
        )
    assert not engine.requests
