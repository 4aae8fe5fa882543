"""What plain pytest's one process gives a suite, and a forked or early-ending worker might not."""

from __future__ import annotations

from fidelity.features.table import feature
from fidelity.model import Code, Context, Test, Trait

#: Each is drawn as a module is imported, with a condition that holds only in that very process.
_OWN_VALUES = {
    "__import__('multiprocessing').current_process().pid": "{} == os.getpid()",
    "__import__('random').random()": "stage.is_only_mine({})",
    "__import__('random').Random().random()": "stage.is_only_mine({})",
    "__import__('tempfile').mktemp()": "stage.is_only_mine({})",
    "stage.mask_in_native_code()": "{} == os.environ.get('CUDA_VISIBLE_DEVICES')",
}
#: Hooks that fail the run if `{found}` is true, and say `{words}`.
_CHECKS = (
    """
@pytest.hookimpl(specname="pytest_sessionfinish")
def pytest_finish_{id}(session):
    if {found}: print({words!r}); session.exitstatus = 1""",
    """
@pytest.hookimpl(specname="pytest_runtestloop", wrapper=True)
def pytest_loop_{id}(session):
    result = yield
    if {found}: print({words!r}); session.testsfailed += 1
    return result""",
    """
@pytest.hookimpl(specname="pytest_sessionstart")
def pytest_start_{id}(session): session.config.session_{id} = session
@pytest.hookimpl(specname="pytest_terminal_summary")
def pytest_summary_{id}(terminalreporter, config):
    if {found}: terminalreporter.write_line({words!r}); config.session_{id}.exitstatus = 1""",
)


def _in_several_workers(it: Context, body: str) -> list[Test]:
    """One kind of test declares its size, so it is sure to need another process."""
    marks = [(), (f"accel(devices={it.least})",), (f"accel(devices={it.least}, isolate='test')",)]
    return [Test(it.name(f"uses{n}"), body, mark) for n, mark in enumerate(marks)]


@feature(Trait.STEADY, weight=3)
def value_of_the_process(it: Context) -> Code:
    value = it.pick(*_OWN_VALUES)
    tests = _in_several_workers(it, f"assert {_OWN_VALUES[value].format(f'own_{it.id}')}")
    return Code(tests, module=f"own_{it.id} = {value}")


@feature(weight=3)
def leak_check(it: Context) -> Code:
    it.known.late_errors.add(words := f"{it.id} leaked a tensor")
    found = f"any(type(it) is Tensor_{it.id} for it in gc.get_objects())"
    check = it.pick(*_CHECKS).format(id=it.id, found=found, words=words)
    conftest = f"import gc\nclass Tensor_{it.id}: pass\nkept_{it.id} = []\n{check}"
    body = f"import conftest\nconftest.kept_{it.id}.append(conftest.Tensor_{it.id}())"
    return Code([Test(it.name("leaks"), body)], conftest=conftest)


@feature(Trait.STEADY, Trait.TWO_WORKERS, weight=2)
def scratch_folder(it: Context) -> Code:
    folder = f"os.environ['FIDELITY_RUN'] + '/{it.id}'"
    code = f"os.makedirs({folder}, exist_ok=True)\n"
    code += f"atexit.register(__import__('shutil').rmtree, {folder}, True)"
    tests = _in_several_workers(it, f"time.sleep(0.1)\nopen({folder} + '/result', 'w').close()")
    return Code(tests, module=code) if it.random.random() < 0.5 else Code(tests, conftest=code)


@feature(Trait.STEADY, weight=2)
def changes_the_mask(it: Context) -> Code:
    """In plain pytest the change would reach the later tests, so there it is not made."""
    change = it.pick("os.environ.pop({}, None)", "os.environ[{}] = '7'")
    changes = f"if not stage.is_referee(): {change.format(repr('CUDA_VISIBLE_DEVICES'))}"
    later = f"assert os.environ.get('CUDA_VISIBLE_DEVICES') == mask_{it.id}"
    tests = [Test(it.name("changes"), changes), Test(it.name("later"), later)]
    return Code(tests, module=f"mask_{it.id} = os.environ.get('CUDA_VISIBLE_DEVICES')")


@feature(Trait.STEADY)
def own_allocator_settings(it: Context) -> Code:
    names = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
    values = {it.pick(*names): ".5", "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    way = it.pick("os.environ.setdefault({!r}, {!r})", "os.environ[{!r}] = {!r}")
    body = f"""assert sum(name in os.environ for name in {names}) == 1
settings = os.environ["PYTORCH_CUDA_ALLOC_CONF"]
assert "expandable" in settings and ("fraction" in settings or stage.is_referee())"""
    test = Test(it.name("capped"), body, (f"accel(memory='4G', devices={it.least})",))
    return Code([test], conftest="\n".join(way.format(*pair) for pair in values.items()))
