"""The release workflow. It runs `make dist` and `try_wheel.sh`, which take too long for here."""

from ci_lab import TOOL_PATH, tool
from lab import REPOSITORY


def test_the_release_workflow_and_its_script_pass_their_linters(lab):
    workflow = REPOSITORY / ".github" / "workflows" / "release.yml"
    lab.run(tool("actionlint"), workflow, env={"PATH": TOOL_PATH}).expect(0)
    lab.run(tool("shellcheck"), REPOSITORY / "tests" / "try_wheel.sh").expect(0)
