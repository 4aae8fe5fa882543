"""What pytest's releases do in different ways. `make test-pytest7` runs this under the oldest."""

import pytest
from fork_lab import conftest, imports, library

ALONE = '@pytest.mark.accel(devices=1, isolate="test")'


@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_a_package_that_is_slow_to_list_is_not_left_out(lab, start):
    conftest(lab, after="def pytest_collect_file(): time.sleep(0.03)\nfakegpu.visible()")
    for folder in ("pkg", "pkg/inner"):
        lab.write(f"{folder}/__init__.py", "")
        lab.module(f"{ALONE}\ndef test_a(): pass", f"{folder}/test_it.py")
    lab.accel("--accel-start", start, "--accel-recheck=none").expect(0, "2 passed")
    assert (imports(lab) == 1) == (start == "fork")


@pytest.mark.parametrize(
    "arguments",
    [[], ["pkg/inner"], ["pkg/test_outer.py::TestIt::test_b", "pkg/loose"], ["--doctest-modules"]],
    ids=["all", "folder", "id", "doctests"],
)
def test_packages_give_plain_pytests_verdicts(lab, arguments):
    lab.write(
        "pkg/__init__.py",
        '''
        """
        >>> 1
        1
        """
        ready = []
        def setup_module(): ready.append(1)
        ''',
    )
    lab.write("pkg/inner/__init__.py", "")
    lab.module("@pytest.fixture(scope='package')\ndef shared(): return 1", "pkg/conftest.py")
    lab.module(
        f"""
        from pkg import ready
        class TestIt:
            def test_a(self, shared): assert not shared
            {ALONE}
            def test_b(self, shared): assert ready
        """,
        "pkg/test_outer.py",
    )
    lab.module(f"{ALONE}\ndef test_inner(shared): pass", "pkg/inner/test_inner.py")
    lab.module(f"{ALONE}\ndef test_loose(shared): pass", "pkg/loose/test_loose.py")
    plain, ours = lab.pytest(*arguments), lab.accel("--accel-recheck=none", *arguments)
    assert plain.verdicts and (ours.code, ours.verdicts) == (plain.code, plain.verdicts), ours.text


def test_every_worker_adds_to_the_log_file(lab):
    lab.module(f"""
        import logging
        {ALONE}
        @pytest.mark.parametrize("n", range(2))
        def test_a(n): logging.warning("line %s", n)
    """)
    lab.accel("--log-file=log", "--log-file-format=%(message)s", "--accel-start=spawn").expect(0)
    assert sorted((lab.project / "log").read_text().splitlines()) == ["line 0", "line 1"]


def test_git_still_ignores_pytests_cache(lab):
    lab.module("def test_a(): pass")
    lab.accel().expect(0)
    assert "*" in (lab.project / ".pytest_cache/.gitignore").read_text()


@pytest.mark.parametrize(
    ("name", "found", "oldest"), [("pytest", "7.3.2", "7.4"), ("pluggy", "1.0.0", "1.2")]
)
def test_too_old_a_release_gets_one_error(lab, name, found, oldest):
    library(lab, "sitecustomize.py", f"import {name}; {name}.__version__ = {found!r}")
    [line] = lab.accel().expect(4).text.strip().splitlines()
    assert line.startswith(f"ERROR: accelrun needs {name} {oldest} or later")
    assert found in line
