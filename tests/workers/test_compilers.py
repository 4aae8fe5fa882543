"""Compilers' kept caches, and their pools' part of the cores."""

import os
import time

import pytest
from lab import wait_for

KEEP = "--accel-cache-dir=kept"
SMALL = {"ACCELRUN_CACHE_LIMIT": "1M"}
CACHES = [
    "JAX_COMPILATION_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "CUPY_CACHE_DIR",
    "WARP_CACHE_PATH",
    "CUDA_CACHE_PATH",
    "TORCH_EXTENSIONS_DIR",
]
POOLS = ["TORCHINDUCTOR_COMPILE_THREADS", "MAX_JOBS"]
NOTE = "def test_it(): fakegpu.note('env', env=dict(os.environ))"


def given(lab, *flags, **options):
    lab.module(NOTE)
    lab.accel(*flags, **options).expect(0)
    return lab.journal("env")[-1]["env"]


def plant(path, size=0, minutes=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    os.utime(path, (time.time() - 60 * minutes,) * 2)
    return path


@pytest.mark.parametrize(
    ("flags", "folder", "names"),
    [
        (["--accel-cache=keep"], "project/.pytest_cache", CACHES),
        ([KEEP, "-p", "no:cacheprovider"], "project/kept", CACHES),
        ([], "tmp", CACHES[:1]),
        (["--accel-cache=run", KEEP], "tmp", CACHES[:1]),
        (["--accel-cache=off", KEEP], "", []),
    ],
)
def test_each_mode_places_its_caches(lab, flags, folder, names):
    env = given(lab, *flags)
    assert [name for name in CACHES if name in env] == names
    assert all(env[name].startswith(f"{lab.home / folder}/") for name in names)
    assert len({env[name] for name in names}) == len(names)
    assert (lab.project / "kept").exists() == (folder == "project/kept")


@pytest.mark.parametrize("where", ["environment", "conftest"])
@pytest.mark.parametrize("half", [0, 1])
def test_the_users_variables_are_left_alone(lab, where, half):
    mine = dict.fromkeys((CACHES + POOLS)[half::2], "77")
    if where == "conftest":
        lab.write("conftest.py", f"import os\nfor n in {mine}: os.environ.setdefault(n, '77')")
    env = given(lab, KEEP, env=mine if where == "environment" else {})
    assert {name: env[name] for name in CACHES + POOLS if env[name] == "77"} == mine


def test_a_variable_that_is_no_compilers_does_not_start_the_collector_again(lab):
    lab.write(
        "conftest.py",
        """
        import os, time, fakegpu
        os.environ["MINE"] = "1"
        fakegpu.note("load")
        if "PYTEST_XDIST_WORKER" in os.environ: open("loaded", "w").close()
        while not os.path.exists("loaded"): time.sleep(0.02)
        """,
    )
    given(lab, KEEP, "-n", "1")
    assert len(lab.journal("load")) == 2


def test_the_folder_that_inductor_names_by_itself_is_not_taken_for_the_users(lab):
    lab.write(
        "conftest.py",
        """
        import getpass, os, tempfile
        default = f"{tempfile.gettempdir()}/torchinductor_{getpass.getuser()}"
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", default)
        """,
    )
    assert given(lab, KEEP)["TORCHINDUCTOR_CACHE_DIR"].startswith(str(lab.project / "kept"))


@pytest.mark.parametrize(
    "entry",
    [
        "triton/{}",
        "torch-extensions/versions/{}",
        "warp/wp_{}",
        "warp/1.12.0/wp_{}",
        "inductor/fxgraph/ab/{}",
        "inductor/aotautograd/{}",
    ],
)
def test_entries_are_evicted_whole_and_by_their_last_use(lab, entry):
    old, new = (lab.project / f"kept/accelrun-{entry.format(it)}" for it in ("old", "new"))
    for folder, ages in [(old, (2, 3)), (new, (1, 4))]:
        for age in ages:
            plant(folder / f"part{age}", 300_000, age)
    given(lab, KEEP, env=SMALL)
    assert not old.exists() and sorted(os.listdir(new)) == ["part1", "part4"]


def test_one_limit_covers_all_caches_and_an_entry_too_large_displaces_no_other(lab):
    kept = lab.project / "kept"
    index = plant(kept / "accelrun-cuda/index")
    files = [
        plant(kept / "accelrun-cuda/a/b/kernel", 2_000_000),
        plant(kept / "accelrun-cupy/a.cubin", 400_000, 1),
        plant(kept / "accelrun-jax/a-cache", 400_000, 2),
        plant(kept / "accelrun-cupy/b.cubin", 400_000, 3),
    ]
    given(lab, KEEP, env=SMALL)
    assert [file.exists() for file in files] == [False, True, True, False] and not index.exists()


def test_nothing_but_accelruns_own_is_removed(lab):
    kept = lab.project / "kept"
    names = ["data", "triton/a/b", "lock", "accelrun-notes/a", "../linked/a/b/lock"]
    files = [plant(kept / name, 2_000_000, 9) for name in names]
    (kept / "accelrun-torch-extensions").symlink_to(lab.project / "linked")
    ours = plant(kept / "accelrun-triton/a/b", 2_000_000)
    (ours.parent / "link").symlink_to(lab.project / "linked")
    given(lab, KEEP, env=SMALL)
    assert all(file.exists() for file in files) and not ours.parent.exists()


def test_the_jax_cache_of_an_earlier_release_is_still_used_and_trimmed(lab):
    folder = lab.project / ".pytest_cache/d/accelrun-jax"
    plant(folder / "new", 700_000, 1)
    plant(folder / "old", 700_000, 2)
    assert given(lab, "--accel-cache=keep", env=SMALL)[CACHES[0]] == str(folder)
    assert os.listdir(folder) == ["new"]


BUILD = """
    def test_builds():
        folder = os.environ["TORCH_EXTENSIONS_DIR"] + "/mine"
        os.makedirs(folder, exist_ok=True)
        open(f"{folder}/lock", "x").close()
        with open(f"{folder}/mine.o", "wb") as part: part.write(bytes(2_000_000))
        fakegpu.note("build", folder=folder)
        while not os.path.exists("end"): time.sleep(0.02)
"""


def test_a_dead_builds_lock_is_removed_before_and_after_a_run(lab):
    lab.module(BUILD)
    lab.write("end", "")
    lab.accel(KEEP).expect(0)
    folder = lab.project / lab.journal("build")[0]["folder"]
    assert os.listdir(folder) == ["mine.o"]
    plant(folder / "lock")
    lab.accel(KEEP).expect(0, "1 passed")


def test_a_run_removes_nothing_while_another_uses_the_folder(lab):
    lab.module(BUILD, "test_build.py")
    building = lab.start_pytest("--accel", KEEP, "test_build.py", env=SMALL)
    folder = lab.project / wait_for(lambda: lab.journal("build"))[0]["folder"]
    given(lab, KEEP, "test_it.py", env=SMALL | {"ACCELRUN_LOCK_DIR": str(lab.home / "other")})
    assert sorted(os.listdir(folder)) == ["lock", "mine.o"]
    lab.write("end", "")
    building.wait().expect(0)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        (["--accel-cache-dir="], {}, "--accel-cache-dir was given an empty value"),
        (["--accel-cache-dir=test_it.py/a"], {}, "cannot keep compile caches in"),
        (["--accel-cache=keep", "-p", "no:cacheprovider"], {}, "give --accel-cache-dir"),
        ([KEEP], {"ACCELRUN_CACHE_LIMIT": "much"}, "ACCELRUN_CACHE_LIMIT"),
        *(([], {"ACCELRUN_CORES": it}, f'ACCELRUN_CORES: "{it}"') for it in ("0", "2.5", "500m")),
    ],
)
def test_bad_input_is_a_usage_error(lab, flags, env, words):
    lab.module(NOTE)
    lab.accel(*flags, env=env).expect(4, words)


def test_the_stated_cores_bound_the_workers_and_are_divided_among_them(lab):
    def sizes(*flags, **more):
        env = given(lab, *flags, env={"ACCELRUN_CORES": "96", **more})
        return [int(env[name]) for name in ("OMP_NUM_THREADS", *POOLS)]

    assert sizes("-n", "4") == [24, 24, 24]
    assert sizes("-n", "1") == [96, 32, 96]
    assert sizes("-n", "4", OMP_NUM_THREADS="7") == [7, 24, 24]
    lab.accel(env={"ACCELRUN_CORES": "9"}).expect(0, "up to 9 workers (by ACCELRUN_CORES")


def test_ranks_divide_their_gangs_cores_and_keep_every_cache_but_jaxs(lab):
    lab.module(f"@pytest.mark.accel(ranks=2)\n{NOTE}")
    lab.accel(KEEP, "-n", "1", env={"ACCELRUN_CORES": "16"}).expect(0)
    env = lab.journal("env")[0]["env"]
    assert [name for name in CACHES if name in env] == CACHES[1:]
    assert [env[name] for name in POOLS] == ["8", "8"]


@pytest.fixture
def inductor(lab):
    """A stand-in with the names that the plugin relies on."""
    lab.write("torch/__init__.py", "")
    lab.write("torch/_inductor/__init__.py", "")
    lab.write("torch/_inductor/codecache.py", "_HEADER_DIR = 'default'")
    config = """
        import os, time, types
        size = int(os.environ.get("TORCHINDUCTOR_COMPILE_THREADS", 0))
        _config = {"compile_threads": types.SimpleNamespace(default=size)}
        with open("imports", "a") as log: log.write("once")
        time.sleep(0.5)
    """
    lab.write("torch/_inductor/config.py", config)


def test_workers_of_every_shape_share_inductors_import_and_have_their_own_pools(lab, inductor):
    lab.module("""
        from torch._inductor import config
        @pytest.mark.parametrize(
            "n", [pytest.param(n, marks=pytest.mark.accel(devices=n)) for n in (1, 2)]
        )
        def test_it(n):
            fakegpu.note("pool", size=config._config["compile_threads"].default)
            assert config._config["compile_threads"].default == int(os.environ["MAX_JOBS"])
    """)
    lab.accel(env={"ACCELRUN_CORES": "16"}).expect(0, "2 passed")
    assert len({entry["size"] for entry in lab.journal("pool")}) > 1
    assert (lab.project / "imports").read_text() == "once"


@pytest.mark.parametrize("conftest", ["", "import torch._inductor.codecache"])
def test_inductors_headers_move_only_into_a_kept_cache(lab, inductor, conftest):
    lab.write("conftest.py", conftest)
    lab.module("""
        def test_it():
            from torch._inductor import codecache
            fakegpu.note("headers", folder=codecache._HEADER_DIR)
    """)
    lab.accel(KEEP).expect(0)
    lab.accel(KEEP, env={"TORCHINDUCTOR_CACHE_DIR": "mine"}).expect(0)
    kept = str(lab.project / "kept/accelrun-inductor/precompiled_headers")
    assert [entry["folder"] for entry in lab.journal("headers")] == [kept, "default"]
