"""An encoder is known by what it computes, not by its name."""

from pathlib import Path

import pytest
import torch
from sentence_transformers import SentenceTransformer

from aps_dspy import APSError
from aps_dspy.inputs.encoder import DEFAULT_ENCODER, Fingerprint, check_encoder, fingerprint


@pytest.fixture(scope="module")
def saved():
    return Fingerprint.model_validate_json(fingerprint(DEFAULT_ENCODER).model_dump_json())


def test_the_same_weights_are_recognised_in_a_folder_and_in_half_precision(saved, tmp_path):
    SentenceTransformer(DEFAULT_ENCODER).to(torch.bfloat16).save(str(tmp_path))
    check_encoder(str(tmp_path), saved)
    assert fingerprint(str(tmp_path)) != saved


def test_slightly_changed_weights_are_refused(saved, tmp_path):
    model = SentenceTransformer(DEFAULT_ENCODER)
    torch.manual_seed(0)
    for weights in model.parameters():
        weights.data += 0.001 * torch.randn_like(weights)
    model.save(str(tmp_path))
    check_encoder(str(tmp_path))  # A selector of format version 1 has no fingerprint.
    with pytest.raises(APSError, match="other weights"):
        check_encoder(str(tmp_path), saved)


def test_an_encoder_that_cannot_be_loaded_says_why(tmp_path):
    Path("config.json").write_text("{")
    with pytest.raises(APSError, match="can't be loaded: .*config.json"):
        check_encoder(str(tmp_path))
