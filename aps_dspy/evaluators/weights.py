"""A transformer's weights live in a safetensors folder. The saved selector holds its path and hash."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any


def folder_hash(folder: Path) -> str:
    whole = hashlib.sha256()
    for path in sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")):
        with path.open("rb") as file:
            whole.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def store(write: Callable[[Path], object], parent: Path) -> Path:
    """Write a folder that is named by its hash, so that it appears whole and replaces no other weights."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=".") as scratch:
        write(draft := Path(scratch) / "weights")
        target = parent / folder_hash(draft)[:16]
        if target.exists() and folder_hash(target) != folder_hash(draft):
            shutil.rmtree(target)  # A damaged copy of these same weights.
        if not target.exists():
            draft.rename(target)
    return target.resolve()


def bundle(scorer: dict[str, Any], file: Path) -> None:
    """Copy the weights beside the selector's file and name them by a relative path, so both can move."""
    if scorer["kind"] == "transformer":
        parent = file.with_suffix(".weights")
        folder = store(lambda draft: shutil.copytree(scorer["folder"], draft), parent)
        scorer["folder"] = f"{parent.name}/{folder.name}"


def unbundle(scorer: dict[str, Any], file: Path) -> None:
    if scorer["kind"] == "transformer":
        scorer["folder"] = str((file.parent / scorer["folder"]).resolve())
