"""The repository's workflows and their scripts, which take too long to run here."""

import re

import yaml
from ci_lab import TOOL_PATH, tool
from lab import REPOSITORY

WORKFLOWS = REPOSITORY / ".github" / "workflows"


def test_the_workflows_and_their_scripts_pass_their_linters(lab):
    workflows = [WORKFLOWS / "ci.yml", WORKFLOWS / "release.yml"]
    lab.run(tool("actionlint"), *workflows, env={"PATH": TOOL_PATH}).expect(0)
    scripts = [REPOSITORY / "tests" / "try_wheel.sh", *(REPOSITORY / ".ci").iterdir()]
    lab.run(tool("shellcheck"), *scripts).expect(0)


def test_the_workflow_has_the_matrix_that_is_run_by_hand():
    jobs = yaml.safe_load((WORKFLOWS / "ci.yml").read_text())["jobs"]
    defaults = re.findall(r"^(\w+)s=\$\{\d:-(.*)\}$", (REPOSITORY / ".ci/matrix").read_text(), re.M)
    assert jobs["main-job"]["strategy"]["matrix"] == {name: it.split() for name, it in defaults}
