"""`accelrun ci github`: the settings that it reads, the YAML that it writes, and what that does."""

import contextlib
import json
import random
import shutil
import sys

import pytest
from ci_lab import TOOL_PATH, Registry, Upstream, tool
from ci_runner import WORKFLOW, Runner, load
from lab import REPOSITORY

INSTALLED = '[ci]\ninstall = "accelrun --version"\n'
MAKE_WHEEL = """
import subprocess, sys, zipfile, os
name = sys.argv[1]
commit = subprocess.check_output("git -C torch rev-parse HEAD".split(), text=True).strip()
os.mkdir("dist")
with zipfile.ZipFile(f"dist/{name}-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr(f"{name}.py", f"COMMIT = {commit!r}")
    info = f"{name}-1.dist-info"
    wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n")
    wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
    wheel.writestr(f"{info}/RECORD", "")
"""


def generate(lab, settings):
    lab.write("accelrun.toml", settings)
    lab.accelrun("ci", "github").expect(0)
    return Runner(lab)


def lint(lab):
    lab.write("labels.yml", "self-hosted-runner: {labels: [gpu, mi300]}")
    command = [tool("actionlint"), "-config-file", "labels.yml", WORKFLOW]
    lab.run(*command, env={"PATH": TOOL_PATH}).expect(0)


@pytest.mark.parametrize("name", ["xla", "mori"])
def test_the_examples_are_current_and_pass_actionlint(lab, name):
    shutil.copytree(REPOSITORY / "examples/pipelines" / name, lab.project, dirs_exist_ok=True)
    lab.accelrun("ci", "github", "--check").expect(0)
    lint(lab)
    workflow = load(lab.project)
    assert workflow["permissions"] == {"contents": "read"}
    for job_name, job in workflow["jobs"].items():
        assert ("write" in job.get("permissions", {}).values()) == job_name.startswith("image-")
        assert job_name.startswith("lane-") or job["runs-on"] == "ubuntu-latest"
    assert lab.accelrun("exec", "--", "true").code == 0


def test_two_builds_get_one_commit_while_the_upstream_moves(lab):
    upstream = Upstream(lab.home / "upstream")
    lab.write("make_wheel.py", MAKE_WHEEL)
    builds = "".join(
        f'[builds.{name}]\nupstreams = ["torch"]\noutputs = "dist"\nenv.CUDAARCHS = 86\n'
        f'run = "python3 make_wheel.py {name}"\n'
        for name in ("early", "late")
    )
    lane = """
        [lanes.gpu]
        builds = ["early", "late"]
        upstreams = ["torch"]
        require = "nvidia:2"
        run = '''python3 -c 'import early, late; print(early.COMMIT, late.COMMIT)'
        git -C torch rev-parse HEAD'''
    """
    runner = generate(lab, INSTALLED + upstream.settings() + builds + lane)
    assert list(runner.jobs) == ["pin", "build-early", "build-late", "check", "lane-gpu"]
    site = str(lab.home / "site")
    lab.env |= {"PIP_TARGET": site, "PYTHONPATH": site, "PIP_NO_INDEX": "1"}
    lab.env["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    for name in list(runner.jobs)[:-1]:
        runner.passes(name)
        assert upstream.move() != upstream.first
    assert runner.job("lane-gpu")[0][-1].expect(0).out.split() == [upstream.first] * 3

    lab.rig({"arch": "7.5"}, {"arch": "7.5"})
    runner.job("lane-gpu")[0][-1].expect(1, "cannot run on 7.5")
    # Only part of the pipeline is run again, on a new pin.
    runner.passes("pin")
    runner.passes("build-late")
    runner.job("check")[0][-1].expect(1, upstream.first, "builds/early", "builds/late")


def test_shards_keep_their_reports_and_the_merge_misses_none(lab):
    lab.module(
        """
        @pytest.mark.parametrize("n", range(4))
        def test_it(n):
            assert os.environ["SWITCH"] == "on" and "BREAK" not in os.environ
        """,
        name="suite/test_it.py",
    )
    lane = """
        [variants.own]
        env = { SWITCH = "on" }
        [lanes.gpu]
        shards = 2
        variants = ["own"]
        run = "cd suite && pytest --accel --confcutdir=.."
    """
    runner = generate(lab, INSTALLED + lane)
    assert runner.jobs["lane-gpu"]["strategy"]["matrix"] == {"shard": [1, 2]}
    lint(lab)
    runner.passes("pin")
    runner.passes("lane-gpu", 1)
    runner.job("merge")[0][-1].expect(1, "Lane gpu.2 left no report")
    lab.env["BREAK"] = "1"
    runner.job("lane-gpu", 2)[0][-1].expect(1, "failed")
    runner.job("merge")[0][-1].expect(1, "test_it")
    del lab.env["BREAK"]
    runner.passes("lane-gpu", 2)
    assert (runner.passes("merge") / "junit.xml").read_text().count("<testcase") == 4


def test_every_start_of_pytest_in_a_lane_is_merged(lab):
    lab.module("def test_first(): assert False", name="test_first.py")
    lab.module("def test_second(): pass", name="test_second.py")
    run = "pytest --accel test_first.py || true; pytest --accel test_second.py"
    runner = generate(lab, f'{INSTALLED}[lanes.gpu]\nrun = "{run}"')
    runner.passes("pin")
    runner.passes("lane-gpu")
    runner.job("merge")[0][-1].expect(1, "test_first", "1 failed", "1 passed")


def test_one_runs_history_splits_the_next_runs_shards(lab):
    lab.module('@pytest.mark.parametrize("n", range(4))\ndef test_it(n): pass')
    runner = generate(lab, INSTALLED + '[lanes.gpu]\nshards = 2\nrun = "pytest --accel -n1"')

    def run_shards(between=lambda: None):
        runner.passes("pin")
        runner.passes("lane-gpu", 1)
        between()
        runner.passes("lane-gpu", 2)
        runner.passes("merge")
        reports = sorted(runner.artifacts.glob("report.*/*"))
        sizes = [len(json.loads(report.read_text())["tests"]) for report in reports]
        runner.next_run()
        return sizes

    assert run_shards() == [2, 2]
    ((key, saved),) = runner.cache.items()
    history = json.loads(saved)
    (entries,) = history["pools"].values()
    entries["test_it.py::test_it[0]"]["seconds"] = 600
    runner.cache[key] = json.dumps(history).encode()
    # Another run saves its history while this one's second shard waits for a runner.
    assert run_shards(between=lambda: runner.cache.update({f"{key}0": b""})) == [1, 3]
    assert len(runner.cache) == 3


def test_a_lane_keeps_its_own_compile_caches_and_a_pull_request_only_reads_them(lab):
    lab.module("""
        def test_it():
            os.makedirs(folder := os.environ["TRITON_CACHE_DIR"], exist_ok=True)
            fakegpu.note("found", entries=sorted(os.listdir(folder)))
            os.mkdir(f"{folder}/{os.environ['ENTRY']}")
            assert os.environ["ENTRY"] != "red"
    """)
    lanes = "".join(f'[lanes.{name}]\nrun = "pytest --accel"\n' for name in ("gpu", "gpu-2"))
    runner = generate(lab, INSTALLED + lanes)
    for runner.event, lane, lab.env["ENTRY"] in [
        ("push", "gpu-2", "other"),
        ("push", "gpu", "red"),
        ("pull_request", "gpu", "proposed"),
        ("push", "gpu", "last"),
    ]:
        runner.passes("pin")
        runner.job(f"lane-{lane}")
        runner.next_run()
    assert [it["entries"] for it in lab.journal("found")] == [[], [], ["red"], ["red"]]


def test_a_job_that_is_run_again_resumes_each_of_its_starts_of_pytest(lab):
    lab.module("""
        def test_red(): assert os.environ["PART"] != os.environ["FAILS"]
        def test_green(): fakegpu.note("ran", part=os.environ["PART"])
    """)
    lane = '[lanes.gpu]\nrun = "for n in 1 2; do PART=$n pytest --accel -n1; done"'
    runner = generate(lab, INSTALLED + lane)
    runner.passes("pin")
    for runner.attempt, lab.env["FAILS"], code in [(1, "2", 1), (2, "none", 0)]:
        runner.job("lane-gpu")[0][-1].expect(code)
    assert [it["part"] for it in lab.journal("ran")] == ["1", "2", "1"]


def test_a_suite_that_has_switched_its_caches_off_keeps_them_off_in_a_lane(lab):
    lab.write("pytest.ini", "[pytest]\naddopts = --accel-cache=off")
    lab.module("def test_it(): assert 'JAX_COMPILATION_CACHE_DIR' not in os.environ")
    runner = generate(lab, INSTALLED + '[lanes.gpu]\nrun = "pytest --accel"')
    runner.passes("pin")
    runner.passes("lane-gpu")
    assert not runner.folder_cache


@pytest.mark.parametrize("file", ["accelrun.toml", "pyproject.toml"])
def test_time_limits_and_the_schedule_come_from_the_settings(lab, file):
    def written(ci):
        text = f"""
            [ci]
            {ci}
            [builds.a]
            run = "true"
            outputs = "dist"
            [lanes.own]
            run = "true"
            timeout = "1h 30m"
            [lanes.other]
            run = "pytest --accel"
        """
        lab.write(file, text if file == "accelrun.toml" else text.replace("[", "[tool.accelrun."))
        lab.accelrun("ci", "github").expect(0)
        lint(lab)
        workflow = load(lab.project)
        return workflow, {name: job["timeout-minutes"] for name, job in workflow["jobs"].items()}

    workflow, limits = written("")
    small = dict.fromkeys(["pin", "check", "merge"], 30)
    assert limits == small | {"build-a": 360, "lane-other": 120, "lane-own": 90}
    assert "schedule" not in workflow["on"]
    assert workflow["concurrency"] == {
        "group": "accelrun-${{ github.event_name }}-${{ github.ref }}",
        "cancel-in-progress": "${{ github.event_name == 'pull_request' }}",
    }
    workflow, limits = written('timeout = "8h"\nschedule = "*/30 3 * * MON-FRI"')
    assert limits.pop("lane-own") == 90 and set(limits.values()) == {480}
    assert workflow["on"]["schedule"] == [{"cron": "*/30 3 * * MON-FRI"}]


def test_a_container_gets_the_adapters_that_its_variants_need(lab):
    settings = '[images.a]\ncandidates = ["a"]\n[variants.own]\nneeds = ["rdma"]\n'
    wanted = {"nccl-ib": True, "fi-efa": True, "own": True, "nccl-p2p": False}
    for name in wanted:
        settings += f'[lanes.{name}]\nimage = "a"\nrun = "x"\nvariants = ["fi-tcp", "{name}"]\n'
    jobs = generate(lab, settings).jobs
    options = {name: jobs[f"lane-{name}"]["container"]["options"] for name in wanted}
    assert {name: "--device /dev/infiniband" in it for name, it in options.items()} == wanted


@pytest.mark.parametrize("ci", ["", 'install = ""', 'install = "pip install ./accelrun"'])
def test_the_default_install_line_is_warned_of(lab, ci):
    lab.write("accelrun.toml", f'[ci]\n{ci}\n[lanes.a]\nrun = "true"')
    for flags in ([], ["--check"]):
        result = lab.accelrun("ci", "github", *flags).expect(0)
        assert ("set `install` in [ci]" in result.err) == (not ci)


def test_a_lane_that_is_not_pytest_gets_variants_and_shards_but_no_options(lab):
    lane = """
        [variants.own]
        env = { SWITCH = "on" }
        proof = "via on"
        [lanes.bench]
        shards = 3
        variants = ["own"]
        run = '''echo "it's via $SWITCH, $SHARD/$SHARDS, [${PYTEST_ADDOPTS:-}]"'''
    """
    runner = generate(lab, INSTALLED + lane)
    runner.passes("pin")
    runner.job("lane-bench", 2)[0][-1].expect(0, "it's via on, 2/3, []", "proven")
    assert "merge" not in runner.jobs


def test_an_image_is_built_on_the_pinned_base_under_its_candidates_tag(lab):
    # A stand-in for docker, which notes its arguments and reports a digest.
    lab.tool(
        "docker",
        """
        [ "$1" = login ] && exec cat >/dev/null
        echo "$@" >>"$HOME/docker.log"
        echo '{"containerimage.digest": "sha256:abc"}' >"$RUNNER_TEMP/image.json"
        """,
    )
    lab.env |= {"GITHUB_REPOSITORY": "Team/Repo", "GITHUB_ACTOR": "actor"}
    with contextlib.closing(Registry(lab.home)) as registry:
        base = f"{registry.host}/rocm"
        digest = registry.push("rocm", "old")["digest"]
        listed = ", ".join(f'{{ image = "{base}:{it}", tag = "m:{it}" }}' for it in ("new", "old"))
        image = f'[images.base]\ndockerfile = "ci/a file"\ncandidates = [{listed}]\n'
        runner = generate(lab, INSTALLED + image + '[lanes.a]\nimage = "base"\nrun = "true"')
        runner.passes("pin")
    runner.passes("image-base")
    assert f"BASE_IMAGE={base}:old@{digest}" in (lab.home / "docker.log").read_text()
    assert runner.outputs["image-base"] == {"image": "ghcr.io/team/repo/m:old@sha256:abc"}
    assert runner.jobs["lane-a"]["container"]["image"] == "${{ needs.image-base.outputs.image }}"


def test_any_text_stays_text(lab):
    pieces = [*"a \t\n\r'\"\\#:-|>%@&*![]{},`$é\x1b\x85\u2028", "${{ github.token }}", "no", "010"]
    chance = random.Random(2026)
    texts = ["".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(600)]
    values = {f"V{index}": text for index, text in enumerate(texts)} | {"ON": "x", "NO": "1"}
    upstream = Upstream(lab.home / "it's $(touch made) ${{ x }}")
    show = f"{sys.executable} -c 'import json, os; print(json.dumps(dict(os.environ)))'"
    lane = f'[lanes.a]\nupstreams = ["torch"]\nrun = {json.dumps(show)}\n[lanes.a.env]\n'
    lane += "".join(f"{name} = {json.dumps(text)}\n" for name, text in values.items())
    runner = generate(lab, INSTALLED + upstream.settings() + 'path = "a b;c"\n' + lane)
    runner.passes("pin")
    results, folder = runner.job("lane-a")
    assert values.items() <= results[-1].expect(0).json.items()
    assert (folder / "a b;c/.git").exists() and not (folder / "made").exists()


def test_a_branch_pattern_and_a_label_stay_text(lab):
    texts = ["v?", "a?@", "**", "!main", "a,b", "1.0"]
    ci = f"[ci]\nbranches = {json.dumps(texts)}\nruns-on = {json.dumps(texts)}\n"
    runner = generate(lab, ci + '[lanes.a]\nrun = "true"')
    assert load(lab.project)["on"]["push"]["branches"] == runner.jobs["pin"]["runs-on"] == texts
    lab.accelrun("ci", "github", "--check").expect(0)


def test_check_notices_a_stale_file_and_a_strangers_file_is_kept(lab):
    lab.accelrun("ci", "github").expect(2, "no accelrun.toml")
    lab.write("pyproject.toml", '[tool.accelrun.lanes.a]\nrun = "true"\nsecrets = ["HF_TOKEN"]')
    lab.accelrun("ci", "github", "--check").expect(1, "stale")
    path = lab.write(WORKFLOW, "name: mine\n")
    lab.accelrun("ci", "github").expect(1, "not written by accelrun")
    path.unlink()
    lab.accelrun("ci", "github").expect(0)
    test = load(lab.project)["jobs"]["lane-a"]["steps"][-1]
    assert test["env"] == {"HF_TOKEN": "${{ secrets.HF_TOKEN }}"}
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    lab.accelrun("ci", "github", "--check").expect(0)
    lab.write("pyproject.toml", '[tool.accelrun.lanes.a]\nrun = "make"')
    lab.accelrun("ci", "github", "--check").expect(1, "run: make")


def test_settings_that_windows_saved_give_the_same_workflow(lab):
    settings = '[lanes.a]\nrun = """\nmake\nmake check\n"""\n'
    generate(lab, settings)
    (lab.project / "accelrun.toml").write_text(settings, encoding="utf-8-sig", newline="\r\n")
    lab.accelrun("ci", "github", "--check").expect(0)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('runson = "gpu"', ["line 3", 'nearest is "runs-on"']),
        ('builds = ["wheel"]', ["line 3", 'unknown build "wheel"']),
        ('require = "nvidia:two"', ["line 3", "nvidia:2"]),
        ('variants = ["nccl-smh"]', ["line 3", "nccl-shm"]),
        ("shards = 0", ["line 3", "1 to 256"]),
        ("timeout = 90", ["line 3", "with its unit"]),
        ('[ci]\ntimeout = "6d"', ["line 4", "from 1m to 5d"]),
        ('[ci]\nschedule = ["0 3 * * *", "0 24 * * *"]', ["line 4", '"24" is no hour']),
        ('[ci]\nshedule = "0 3 * * *"', ["line 4", 'nearest is "schedule"']),
        ("shards = 2", ["every shard would run everything"]),
        ('[lanes."a; b"]\nrun = "x"', ["line 3", "letters, digits"]),
        ('[images.a]\ncandidates = [{ image = "a", tga = "b" }]', ["line 4", 'nearest is "tag"']),
        ('[images.a]\ncandidates = ["me:hunter2@host/a"]', ["line 4", "is not an image"]),
        ('[upstreams.a]\ngit = "https://me:hunter2@host.invalid/a"', ["holds a login"]),
        ('[upstreams]\na = "https://me:hunter2@host.invalid/a"', ["line 4", "invalid type"]),
        ('[builds.a]\nrun = "x"\noutputs = "../dist"', ["line 5", "not a path below"]),
        ('[builds.a]\nrun = "x"\noutputs = "dist"\nbuilds = ["a"]', ["line 3", "circle"]),
    ],
)
def test_bad_settings_are_explained(lab, line, words):
    lab.write("accelrun.toml", f'[lanes.a]\nrun = "true"\n{line}\n')
    assert "hunter2" not in lab.accelrun("ci", "github").expect(2, *words).text
