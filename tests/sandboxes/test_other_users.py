"""The conformance suite again: as an ordinary user, and for Landlock inside a container with Docker's defaults."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

NOBODY = 65534
SYSTEM_PYTHON = "/usr/bin/python3"  # the tests' own may be in root's home
PACKAGES = [
    "textenvs_sandboxes", "pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments", "pexpect",
    "ptyprocess", "docker", "requests", "urllib3", "idna", "certifi", "charset_normalizer",
]  # fmt: skip


@pytest.fixture(scope="module")
def copy(require):
    """The suite and all that it imports, where any user can read it."""
    if sys.platform != "linux" or os.geteuid() != 0 or not os.environ.get("TEXTENVS_TEST_DOCKER_HOST"):
        require(problem="it needs root, and the engine and packages of .ci/sandboxes.sh")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        for package in PACKAGES:
            origin = Path(importlib.util.find_spec(package).origin)
            if origin.name == "__init__.py":
                shutil.copytree(origin.parent, folder / package)
            else:
                shutil.copy(origin, folder)
        for file in ("conftest.py", "test_conformance.py"):
            shutil.copy(Path(__file__).with_name(file), folder)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield folder


def suite(launcher):
    return [SYSTEM_PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_conformance.py", "-k", launcher]


def assert_all_passed(run):
    assert re.match(r"[1-9]\d+ passed, \d+ deselected", run.stdout.strip().rpartition("\n")[2]), run.stdout + run.stderr


@pytest.mark.parametrize("name", ["bubblewrap", "landlock", "docker"])
def test_as_an_ordinary_user(copy, name):
    environment = {key: value for key, value in os.environ.items() if key.startswith("TEXTENVS_")}
    engine = Path(environment["TEXTENVS_TEST_DOCKER_HOST"].removeprefix("unix://"))
    run = subprocess.run(
        suite(name),
        cwd=copy,
        env={**environment, "PATH": "/usr/bin:/bin", "HOME": str(copy)},
        user=NOBODY,
        group=NOBODY,
        extra_groups=[engine.stat().st_gid] if name == "docker" else [],
        capture_output=True,
        text=True,
    )
    assert_all_passed(run)


def in_container(copy, command):
    image = os.environ["TEXTENVS_DOCKER_IMAGE"]
    docker = ["docker", "run", "--rm", "--volume", f"{copy}:/suite:ro", "--workdir", "/suite", image]
    return subprocess.run([*docker, *command], capture_output=True, text=True)


def test_landlock_in_a_default_container(copy):
    assert_all_passed(in_container(copy, suite("landlock")))


def test_auto_isolates_with_neither_bubblewrap_nor_docker(copy):
    code = "import textenvs_sandboxes as t; s = t.Sandbox(); print(s.launcher.name, s.run_shell('cat /suite/*.py').ok)"
    assert in_container(copy, [SYSTEM_PYTHON, "-c", code]).stdout == "landlock False\n"
