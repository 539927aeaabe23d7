"""An encoder is known by what it computes, not by its name, and computes nothing twice."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from sentence_transformers import SentenceTransformer

from aps_dspy import APSError
from aps_dspy.inputs.encoder import DEFAULT_ENCODER, Fingerprint, check_encoder, embed, fingerprint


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


def test_the_default_encoder_gives_the_vectors_of_sentence_transformers():
    texts = [
        "",
        " ",
        "Où est ma carte ?",
        "カードはどこ",
        "a\x00b\u200b 🙂",
        "[SEP] [PAD]",
        "x y " * 240,
        "Hello",
    ]
    expected = SentenceTransformer(DEFAULT_ENCODER).encode(texts, normalize_embeddings=True)
    np.testing.assert_allclose(embed(texts), expected, atol=1e-5)


def test_concurrent_callers_share_a_batch_and_each_text_is_encoded_once(monkeypatch):
    check_encoder(DEFAULT_ENCODER)
    batches, run, all_asking = [], onnxruntime.InferenceSession.run, threading.Barrier(32)

    def counted(session, outputs, inputs):
        batches.append(len(inputs["input_ids"]))
        threading.Event().wait(0.2)  # Meanwhile the other callers arrive.
        return run(session, outputs, inputs)

    def ask(text):
        all_asking.wait()
        return embed([text])[0]

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", counted)
    texts = [f"parcel {number} is late" for number in range(16)] * 2
    with ThreadPoolExecutor(32) as pool:
        vectors = list(pool.map(ask, texts))
    np.testing.assert_array_equal(vectors, embed(texts))
    assert sum(batches) == 16 and len(batches) < 8
    assert len(np.unique(vectors, axis=0)) == 16


def test_a_failure_of_the_encoder_is_not_remembered(monkeypatch):
    check_encoder(DEFAULT_ENCODER)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(onnxruntime.InferenceSession, "run", lambda *_: 1 / 0)
        embed(["a text that fails at first"])
    assert np.linalg.norm(embed(["a text that fails at first"])) == pytest.approx(1)


def test_what_an_interrupted_caller_asked_for_is_dropped(monkeypatch):
    check_encoder(DEFAULT_ENCODER)
    rows, run = [], onnxruntime.InferenceSession.run

    def interrupted_once(session, outputs, inputs):
        rows.append(len(inputs["input_ids"]))
        if len(rows) == 1:
            raise KeyboardInterrupt
        return run(session, outputs, inputs)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        embed(["first of the abandoned", "second of the abandoned"])
    embed(["the next request"])
    assert rows == [2, 1]


def test_half_an_emoji_is_read_by_any_encoder(tmp_path):
    SentenceTransformer(DEFAULT_ENCODER).save(str(tmp_path))
    texts = ["\ud83d was cut", "a whole text"]
    np.testing.assert_allclose(embed(texts, str(tmp_path)), embed(texts), atol=1e-5)


def test_a_damaged_cache_a_fork_and_a_thread_that_outlives_the_main_one_do_no_harm(tmp_path):
    script = """
import os, pathlib, signal, threading
from aps_dspy.inputs import encoder, minilm
minilm._converted().with_name("weights").write_bytes(b"")
signal.alarm(100)
with encoder._encoding:  # As while another thread encodes.
    child = os.fork()
    if not child:
        signal.alarm(100)
        os._exit(len(encoder.embed(["in the child"])))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
def serve():
    threading.main_thread().join()
    print(len(encoder.embed([f"request {i} of many" for i in range(100)])))
encoder.check_encoder(encoder.DEFAULT_ENCODER)
threading.Thread(target=serve).start()
"""
    environment = os.environ | {"HF_ASSETS_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["1", "100"], done.stderr
