"""Install the package as users do, and use it from another folder: python -m tests.installed [--git]

It builds a wheel from the sdist. With --git it installs from this repository's git URL instead.
"""

import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

from tests.fakes import PROMPTS, examples
from tests.server import Server

ROOT = Path(__file__).parent.parent
FOLDERS = {
    "aps_dspy": "aps_dspy",
    "baselines": "aps_dspy/baselines",
    "harness_tasks": "aps_dspy/harness_tasks",
}


def run(*command, cwd):
    environment = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "PYTHONPATH": ""}
    return subprocess.run(
        command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def built_wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, cwd=ROOT)
    (wheel,) = folder.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    tracked = run("git", "ls-files", *FOLDERS, cwd=ROOT).split()
    expected = {FOLDERS[top] + "/" + rest for top, _, rest in (path.partition("/") for path in tracked)}
    assert packed == expected, packed ^ expected
    return wheel


def main():
    with tempfile.TemporaryDirectory() as scratch, Server() as server:
        folder = Path(scratch)
        package = f"git+{ROOT.as_uri()}" if "--git" in sys.argv else built_wheel(folder)
        venv.create(folder / "env", with_pip=True)
        run(
            folder / "env/bin/pip",
            "install",
            "-q",
            "--no-compile",
            "-c",
            ROOT / "constraints.txt",
            package,
            cwd=folder,
        )

        rows = "".join(f"{row.question},{row.answer}\n" for row in examples())
        (folder / "data.csv").write_text(f"question,answer\n{rows}")
        (folder / "prompts.txt").write_text("\n".join(PROMPTS))
        aps, model = folder / "env/bin/aps", ["--model", "mine", "--api-base", server.url]
        run(aps, "compile", "data.csv", "--prompts", "prompts.txt", *model, cwd=folder)
        assert '"answer": "42"' in run(
            aps, "run", "selector.json", "What is the product of 6 and 7?", *model, cwd=folder
        )
        run(aps, "compare", "data.csv", "--prompts", "prompts.txt", *model, cwd=folder)
        assert "aps_gsm8k" in run(aps, "tasks", cwd=folder)
        assert Path(run(aps, "tasks", "--path", cwd=folder).strip(), "aps_math.yaml").is_file()
    print("The installed package compiles, runs, compares and lists its tasks.")


if __name__ == "__main__":
    main()
