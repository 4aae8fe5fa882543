"""The examples of docs/ci/sharding.md: each fits its service's schema, and its shards add up."""

import re
import shutil

import pytest
import yaml
from lab import REPOSITORY, SCRIPTS

PAGE = (REPOSITORY / "docs/ci/sharding.md").read_text()
EXAMPLES = dict(re.findall(r"```(?:yaml|groovy)\n(?:#|//) (\S+)\n(.*?)```", PAGE, re.DOTALL))
TESTS = 7


@pytest.mark.parametrize(
    ("name", "validator"),
    [
        (".gitlab-ci.yml", ["check-jsonschema", "--builtin-schema", "vendor.gitlab-ci"]),
        (".buildkite/pipeline.yml", ["check-jsonschema", "--builtin-schema", "vendor.buildkite"]),
        ("tests-job.yaml", ["kubernetes-validate", "--strict"]),
    ],
)
def test_an_example_fits_its_services_schema(lab, name, validator):
    program, *flags = validator
    lab.write("good.yml", EXAMPLES[name])
    lab.write("bad.yml", EXAMPLES[name].replace("parallel", "paralel"))
    lab.run(SCRIPTS / program, *flags, "good.yml").expect(0)
    assert lab.run(SCRIPTS / program, *flags, "bad.yml").code != 0


@pytest.fixture
def add_up(lab):
    """Runs each shard in a checkout of its own, and merges the files that the service keeps."""
    lab.module(f'@pytest.mark.parametrize("n", range({TESTS}))\ndef test_it(n): pass')

    def shell(lines, name, env):
        return lab.run("sh", "-ec", "\n".join(lines), cwd=lab.home / name, env=env).expect(0)

    def add_up(shards, test, kept, merge, folder="."):
        shutil.copytree(lab.project, lab.home / "merge")
        ran = []
        for number, env in enumerate(shards):
            checkout = shutil.copytree(lab.project, lab.home / f"shard{number}")
            result = shell(test, checkout.name, env)
            ran.append(int(re.search(r"(\d+) passed", result.out)[1]))
            for file in checkout.glob(kept):
                shutil.copy(file, lab.home / "merge" / folder)
        assert len(ran) > 1 and sum(ran) == TESTS
        shell(merge, "merge", {})
        assert (lab.home / "merge/junit.xml").read_text().count("<testcase") == TESTS

    return add_up


def test_gitlabs_shards_add_up(lab, add_up):
    jobs = yaml.safe_load(EXAMPLES[".gitlab-ci.yml"])
    test, count = jobs["test"], jobs["test"]["parallel"]
    shards = [{"CI_NODE_INDEX": str(n + 1), "CI_NODE_TOTAL": str(count)} for n in range(count)]
    add_up(shards, test["script"], *test["artifacts"]["paths"], jobs["merge"]["script"])
    assert (lab.home / "shard0" / test["cache"]["paths"][0] / "accelrun-cache.lock").exists()


def test_buildkites_shards_add_up(lab, add_up):
    # At the upload, `$$` becomes `$`, and a job's own variables have no value yet.
    text = EXAMPLES[".buildkite/pipeline.yml"]
    test, merge = yaml.safe_load(re.sub(r"\$(\$)|\$\w+", r"\1", text))["steps"]
    lab.tool("buildkite-agent", '[ "$1 $2" = "artifact download" ] && cp kept/$3 "$4"')
    (lab.project / "kept").mkdir()
    count = test["parallelism"]
    shards = [
        {"BUILDKITE_PARALLEL_JOB": str(n), "BUILDKITE_PARALLEL_JOB_COUNT": str(count)}
        for n in range(count)
    ]
    lab.env |= {"BUILDKITE_PULL_REQUEST": "12", "BUILDKITE_PIPELINE_SLUG": "ours"}
    add_up(shards, test["commands"], test["artifact_paths"], merge["commands"], folder="kept")
    assert [it.name for it in (lab.home / ".cache/accelrun/ours").iterdir()] == ["pulls"]


def test_jenkins_shards_add_up(lab, add_up):
    test, merge = EXAMPLES["Jenkinsfile"].split("stage('Merge')")
    count = re.search(r"SHARDS = '(\d+)'", test)[1]
    values = re.findall(r"'(\d+)'", re.search(r"name 'SHARD'; values (.*)", test)[1])
    before, after = (re.findall(r"sh '(.*)'", part) for part in merge.split("unstash"))
    (lab.project / "stashes").mkdir()
    lab.write("report-9.json", "an earlier build's")
    add_up(
        [{"SHARD": value, "SHARDS": count} for value in values],
        re.findall(r"sh '(.*)'", test),
        re.search(r"includes: '(.*)'", test)[1],
        [*before, "cp stashes/* .", *after],
        folder="stashes",
    )


def test_an_indexed_jobs_shards_add_up(lab, add_up):
    job = yaml.safe_load(EXAMPLES["tests-job.yaml"])["spec"]
    (container,) = job["template"]["spec"]["containers"]
    assert container["command"] == ["sh", "-c"]
    (lab.project / "reports").mkdir()
    shards = [{"JOB_COMPLETION_INDEX": str(n)} for n in range(job["completions"])]
    merge = re.findall(r"`(accelrun merge reports/.*?)`", PAGE)
    add_up(shards, container["args"], "reports/*", merge, folder="reports")
