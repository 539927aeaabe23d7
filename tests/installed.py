"""Install the package beside its lowest declared dependencies, and use it: python -m tests.installed [--git]

It builds a wheel from the sdist. With --git it installs from this repository's git URL instead.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = {
    "aps_dspy": "aps_dspy",
    "baselines": "aps_dspy/baselines",
    "harness_tasks": "aps_dspy/harness_tasks",
}


def run(*command, cwd, **options):
    environment = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "PYTHONPATH": ""}
    return subprocess.run(command, cwd=cwd, env=environment, check=True, text=True, **options).stdout


def built_wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, cwd=ROOT, stdout=subprocess.DEVNULL)
    (wheel,) = folder.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    tracked = run("git", "ls-files", *FOLDERS, cwd=ROOT, stdout=subprocess.PIPE).split()
    expected = {FOLDERS[top] + "/" + rest for top, _, rest in (path.partition("/") for path in tracked)}
    assert packed == expected, packed ^ expected
    return wheel


def lowest(requirements):
    """`numpy>=2,<3` becomes `numpy==2`. So a lower bound must be a release, and one that suits the others."""
    bounds = [re.match(r"([^<>=]+)[>=]=([^,]+)", requirement) for requirement in requirements]
    assert all(bounds), f"Each of these needs a lower bound: {requirements}"
    return [f"{bound[1]}=={bound[2]}" for bound in bounds]


def main():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    plain = lowest(project["dependencies"])
    extras = [
        pin
        for name, listed in project["optional-dependencies"].items()
        if name != "dev"
        for pin in lowest(listed)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        package = f"git+{ROOT.as_uri()}" if "--git" in sys.argv else built_wheel(folder)
        shutil.copytree(ROOT / "tests", folder / "tests")
        venv.create(folder / "env", with_pip=True)
        python = folder / "env/bin/python"
        install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]

        run(*install, package, *plain, cwd=folder)
        run(python, "-m", "tests.smoke", cwd=folder)
        run(*install, *plain, *extras, cwd=folder)
        run(python, "-m", "tests.smoke", "extras", cwd=folder)
    print("The installed package works with the lowest versions that it declares.")


if __name__ == "__main__":
    main()
