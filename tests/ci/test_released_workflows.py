"""The first release's pipelines: their workflows are written anew, and keep what they had."""

import shutil

import pytest
import yaml
from ci_runner import WORKFLOW, load
from lab import REPOSITORY

#: The steps that name the reports' files, or the version of accelrun.
REWRITTEN = ("report", "accelrun==")


def copy_released(lab, name):
    folder = REPOSITORY / "tests/released/0.1/workflows" / name
    shutil.copy(folder / "accelrun.toml", lab.project)
    path = lab.project / WORKFLOW
    path.parent.mkdir(parents=True)
    return shutil.copy(folder / "accelrun.yml", path)


@pytest.mark.parametrize("name", ["xla", "mori", "odd"])
def test_a_released_workflow_is_stale_once_and_keeps_its_jobs_and_steps(lab, name):
    then = yaml.safe_load(copy_released(lab, name).read_text())
    lab.accelrun("ci", "github", "--check").expect(1, "stale", "run `accelrun ci github`")
    for flags in ([], ["--check"]):
        lab.accelrun("ci", "github", *flags).expect(0)
    now = load(lab.project)
    # To PyYAML, and not to GitHub, a bare `on` is true.
    then["on"] = then.pop(True)
    old_jobs, new_jobs = then.pop("jobs"), now.pop("jobs")
    assert then.items() <= now.items() and list(old_jobs) == list(new_jobs)
    for old, new in zip(old_jobs.values(), new_jobs.values(), strict=True):
        kept = [it for it in old.pop("steps") if not any(word in str(it) for word in REWRITTEN)]
        assert [step for step in new["steps"] if step in kept] == kept
        assert old.items() <= new.items()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("runs-on: large", "runs-on: small", 'jobs.build-lib has "runs-on: small"'),
        ('"010"', "10", "jobs.lane-bench.env has"),
        ("SHARDS: 3", 'SHARDS: "3"', "SHARDS"),
        ("${{ '${{' }} github", "${{ github", "OUT="),
        ("[1, 2, 3]", "[1, 2]", "shard has nothing there"),
        ("name: accelrun\n", "name: accelrun\nrun-name: one\n", "run-name: one"),
        ("name: accelrun\n", "name: accelrun\nname: accelrun\n", "not YAML"),
    ],
)
def test_a_workflow_whose_meaning_has_changed_is_stale(lab, old, new, words):
    path = copy_released(lab, "odd")
    lab.accelrun("ci", "github").expect(0)
    path.write_text(path.read_text().replace(old, new, 1))
    lab.accelrun("ci", "github", "--check").expect(1, "stale", words)
