"""Saving a whole program, and looking at what was saved."""

import json
import os
import subprocess
import sys
from pathlib import Path

import dspy

NEW_KEY = "sk-from-the-environment"


QUESTION = "What is the sum of 20 and 22?"


def stored(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def in_new_process(code, **environment):
    """What `code` prints, as JSON."""
    environment = os.environ | {"OPENAI_API_KEY": NEW_KEY} | environment
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def keyless(server, name="openai/gpt-4o-mini", **options):
    """An LM with no key of its own."""
    return dspy.LM(name, **{"api_base": server.url, "model_type": "chat", "cache": False} | options)


def reloaded(program):
    program.save("program", save_program=True)
    return dspy.load("program", allow_pickle=True)
