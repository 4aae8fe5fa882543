"""`[[commands]]`: shell lines that are selected, scheduled and reported like any test."""

import json
import os

import pytest
from lab import alive

SCRIPTS = """
    [[commands]]
    name = "scripts"
    files = "scripts/*.py"
    run = "python {file}"
"""


def commands(lab, **lines):
    """Each value is a line, or a line and further keys."""
    entries = (it if isinstance(it, tuple) else (it, "") for it in lines.values())
    text = "".join(
        f"[[commands]]\nname = '{name}'\nrun = {json.dumps(line)}\n{more}\n"
        for name, (line, more) in zip(lines, entries, strict=True)
    )
    lab.write("accelrun.toml", text)


def failures(result):
    return {case.get("name"): case.findtext("failure") for case in result.cases}


def test_a_commands_status_and_output_make_its_verdict(lab):
    commands(
        lab,
        passes=("test $A = b -a -f accelrun.toml", "env = { A = 'b' }"),
        skips="echo no such card; exit 77",
        fails="echo first; echo last > /dev/stderr; exit 3",
        crashes="kill -SEGV $$",
        says_ok=("echo OK; echo more > /dev/stdout", "expect = '^OK$'"),
        says_nothing=("echo NOT OK", "expect = '^OK'"),
        kills_its_group="trap 'kill 0' EXIT; sleep 600 &",
        wide=("test $ACCELRUN_DEVICE_NUMBERS = 0,1", "need = { devices = 2 }"),
    )
    lab.module("def test_it(): pass", "sub/test_it.py")
    result = lab.accel("-rsf", "..", "-n", "1", cwd=lab.project / "sub")
    failed = {name for name, verdict in result.verdicts.items() if verdict == "failed"}
    assert failed == {"fails", "crashes", "says_nothing", "kills_its_group"}
    # Before pytest 9, the short summary has no message for a failure that is plain text.
    summary = "accelrun.toml::fails" + (" - " if pytest.version_tuple >= (9,) else "\n")
    result.expect(1, "4 failed, 4 passed, 1 skipped", "no such card", summary)
    texts = failures(result)
    assert texts["fails"].startswith("the command exited with status 3")
    assert texts["fails"].endswith("first\nlast") and "SIGSEGV" in texts["crashes"]
    assert "no line of its output matches ^OK" in texts["says_nothing"]
    assert "the command crashed with SIGTERM" in texts["kills_its_group"]
    lab.accel("sub").expect(0, "1 passed")
    lab.pytest().expect(0, "1 passed")


def test_files_are_selected_sharded_remembered_and_run_under_each_variant(lab):
    variants = (
        "[variants.a]\nenv = { MODE = 'a' }\nproof = 'mode a'\n[variants.b]\nproof = 'mode b'"
    )
    lab.write("accelrun.toml", f"{SCRIPTS}env = {{ MODE = 'own' }}\n{variants}")
    for name in "xyz":
        lab.write(f"scripts/{name}.py", "import os; print('mode', os.environ['MODE'])")
    lab.accel("accelrun.toml::scripts[scripts/y.py]").expect(0, "1 passed")
    lab.accel("-k", "x.py or z.py", "-s").expect(0, "2 passed, 1 deselected", "mode own")
    lab.accel("--collect-only", "-q").expect(0, "accelrun.toml::scripts[scripts/z.py]")
    result = lab.accel("--accel-variant=a,b", "-k", "x.py")
    assert result.verdicts == {
        "scripts[scripts/x.py-a]": "passed",
        "scripts[scripts/x.py-b]": "failed",
    }
    for shard in "12":
        lab.accel(f"--accel-shard={shard}/2", f"--accel-report={shard}.json").expect(0)
    lab.accelrun("merge", "1.json", "2.json", "--history=h.json").expect(0, "3 passed")
    assert "accelrun.toml::scripts[scripts/x.py]" in (lab.project / "h.json").read_text()


def test_commands_keep_their_own_needs_though_they_are_in_one_file(lab):
    commands(
        lab,
        one=("test ${#CUDA_VISIBLE_DEVICES} = 1", "need = { devices = 1 }"),
        two=("test ${#CUDA_VISIBLE_DEVICES} = 3", "need = { devices = 2 }"),
    )
    lab.accel("--accel-isolate=file", "--dist=loadfile").expect(0, "2 passed")


def test_a_listing_counts_the_variants_that_a_rule_gives(lab):
    lab.write(
        "accelrun.toml", "rules = [{ match = '.', need = { variants = ['fi-tcp', 'fi-shm'] } }]"
    )
    lab.module("def test_it(): pass")
    lab.accel("--collect-only", "-q").expect(0, "2 tests collected")


def test_a_files_name_may_hold_any_character(lab):
    names = ["a b", "$(touch hit)", "it's", 'q"', "-n", "new\nline", "\x1b[2J", "é[::]*", "\udcff"]
    for name in names:
        (lab.project / f"{name}.txt").write_text("content")
    lab.write("accelrun.toml", "[[commands]]\nname = 'c'\nfiles = '*.txt'\nrun = 'grep con {file}'")
    result = lab.accel("-v").expect(0, f"{len(names)} passed")
    assert "\x1b" not in result.text and not (lab.project / "hit").exists()


def test_colours_hide_no_expected_line_and_are_left_out_of_a_failure(lab):
    green = r"printf '\033[1;32mOK\033[m\033[K\n'"
    commands(lab, passes=(green, "expect = '^OK$'"), fails=f"{green}; exit 1")
    result = lab.accel().expect(1, "1 failed, 1 passed")
    assert failures(result)["fails"].endswith("\nOK")


def test_output_may_be_large_or_binary(lab):
    noise = "head -c 200M /dev/zero; head -c 1M /dev/urandom; printf '\\n\\033[2J\\377the end'"
    commands(lab, early=(f"echo OK; {noise}", "expect = '^OK'"), fails=f"{noise}; exit 1")
    result = lab.accel("--accel-recheck=none", "--accel-report=report.json")
    result.expect(1, "1 failed, 1 passed")
    assert failures(result)["fails"].endswith("the end")
    assert "\x1b" not in result.text and len(result.text) < 1 << 20


def test_a_command_has_a_deadline_and_leaves_nothing_running(lab):
    commands(
        lab,
        hangs=("echo so far; sleep 601", "need = { timeout = 1 }"),
        leaves="setsid sleep 600 & echo $! > left",
        finds_none="! kill -0 $(cat left)",
    )
    result = lab.accel("-n", "1", "--accel-recheck=none")
    result.expect(1, "1 failed, 2 passed", "timed out after 1s", "so far", "sleep 601")
    assert not alive(int((lab.project / "left").read_text()))


def test_a_command_with_ranks_runs_once_on_each(lab):
    two = "need = { ranks = 2 }"
    commands(
        lab,
        each=("touch rank$RANK-of-$WORLD_SIZE; [ $RANK = 0 ] || echo OK", f"{two}\nexpect = 'OK'"),
        one_skips=("exit $((RANK * 77))", two),
        all_skip=("exit 77", two),
        one_fails=("[ $RANK = 1 ] && exit 5; sleep 602", two),
        no_ranks='test -z "$RANK"',
    )
    result = lab.accel("--accel-ranks=2").expect(1, "1 failed, 3 passed, 1 skipped")
    text = failures(result)["one_fails"]
    assert text.startswith("rank 1 exited with status 5") and "sleep 602" in text
    assert sorted(path.name for path in lab.project.glob("rank*")) == ["rank0-of-2", "rank1-of-2"]


FRAMEWORK = """
    import os, sys
    SEEN = os.environ.get("SWITCH")
    print("loading", file=sys.stderr)
    open(os.environ["IMPORTS"], "a").write("x")
"""


@pytest.fixture
def imports(lab):
    """How often a stand-in for a slow framework has been imported."""
    lab.write("site/jax/__init__.py", FRAMEWORK)
    lab.env["PYTHONPATH"] += os.pathsep + str(lab.project / "site")
    lab.env["IMPORTS"] = str(lab.home / "imports")
    lab.write("accelrun.toml", SCRIPTS + "expect = '^loading'")

    def count():
        return len((lab.home / "imports").read_text())

    return count


def test_scripts_share_their_first_imports_and_behave_as_if_started_anew(lab, imports):
    head = '"""A script."""\nimport atexit, os, sys\nimport jax\n'
    for name, body in {
        "main": "assert (__name__, sys.argv) == ('__main__', ['scripts/main.py'])\n"
        "assert sys.modules['__main__'].__file__ == os.path.abspath(sys.argv[0])\n"
        "assert sys.path[0] == os.path.abspath('scripts')",
        "a_marks": "jax.marked = True",
        "b_is_clean": "assert not hasattr(jax, 'marked')",
        "raises": "def inner(): raise ValueError('bad')\ninner()",
        "skips": "sys.exit(77)",
        "fails_at_exit": "atexit.register(os._exit, 9)",
        "crashes": "os.abort()",
    }.items():
        lab.write(f"scripts/{name}.py", head + body)
    flags = ["-n", "1", "--accel-recheck=none"]
    forked = lab.accel(*flags).expect(1, "3 failed, 3 passed, 1 skipped")
    assert imports() == 1
    spawned = lab.accel(*flags, "--accel-start=spawn")
    assert imports() == 8 and failures(forked) == failures(spawned)


@pytest.mark.parametrize(
    "files",
    [
        {"scripts/a.py": "import os\nos.environ['SWITCH'] = '1'\nimport jax\nassert jax.SEEN"},
        {
            "scripts/a.py": "import prelude, jax\nassert jax.SEEN",
            "site/prelude.py": "import os\nos.environ['SWITCH'] = '1'",
        },
        {
            "scripts/a.py": "import jax\njax.OWN",
            "scripts/jax/__init__.py": "OWN = print('loading')",
        },
        {
            "scripts/a.py": "import jax\nassert jax.thread.is_alive()",
            "site/jax/__init__.py": "import threading, time; print('loading')\n"
            "thread = threading.Thread(target=time.sleep, args=[600], daemon=True); thread.start()",
        },
        {
            "scripts/a.py": "import jax, os\nassert os.waitpid(jax.child.pid, 0)[1] == 0",
            "site/jax/__init__.py": "import subprocess; print('loading')\n"
            "child = subprocess.Popen(['sleep', '0.1'])",
        },
    ],
    ids=["sets a variable", "imports its own first", "has its own copy", "a thread", "a child"],
)
def test_a_script_is_not_forked_where_it_could_tell(lab, imports, files):
    for name, text in files.items():
        lab.write(name, text)
    lab.accel().expect(0, "1 passed")


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ("files = 'no/*.py'\nrun = 'python {file}'", 2, "matches 'no/*.py'"),
        ("files = '*'\nrun = 'sh -c \"cat {file}\"'", 4, "line 4: {file} is quoted"),
        ("run = 'cat {file}'", 4, "needs `files`"),
        ("run = 'true'\nneed = { rank = 2 }", 4, 'the nearest is "ranks"'),
        ("run = 'true'\nenv = { CUDA_VISIBLE_DEVICES = 0 }", 4, "may not change CUDA_VISIBLE"),
        ("run = 'true'\n[[commands]]\nname = 'c'\nrun = 'true'", 4, "line 5: two commands"),
        ("run = 'true'\nexpect = '('", 4, "not a regular expression"),
    ],
)
def test_a_bad_command_is_refused_with_its_cause(lab, keys, code, words):
    lab.write("accelrun.toml", f"[[commands]]\nname = 'c'\n{keys}")
    lab.accel().expect(code, words)


def test_commands_in_pyproject_that_testpaths_leaves_out_are_not_lost_in_silence(lab):
    settings = "[[tool.accelrun.commands]]\nname = 'c'\nrun = 'true'\n[tool.pytest.ini_options]\n"
    lab.module("def test_it(): pass", "tests/test_it.py")
    lab.write("pyproject.toml", settings + "testpaths = ['tests']")
    lab.accel().expect(0, "1 passed", "add the settings' file to testpaths")
    lab.write("pyproject.toml", settings + "testpaths = ['tests', 'pyproject.toml']")
    assert "testpaths\n" not in lab.accel("-v").expect(0, "pyproject.toml::c", "2 passed").text
