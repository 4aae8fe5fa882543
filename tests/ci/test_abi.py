"""`accelrun abi`, on libraries that the tests compile, and on mlx's published wheels."""

import re
import resource
import struct
import sys
import zipfile

import pytest
from ci_lab import TOOLS, library, needed, wheel

PROVIDER = """
#include <string>
namespace core {
void check(const std::string&) {}
void grow(POINTER) {}
#ifndef REMOVED
void grade() {}
#endif
}
"""
CONSUMER = """
#include <string>
namespace core { void check(const std::string&); void grow(void*); void grade(); }
extern "C" { void PyErr_Clear(); void hook() __attribute__((weak)); }
void use() { core::check("a"); core::grow(0); core::grade(); PyErr_Clear(); hook(); }
"""


def provider(folder, *flags, commit="a" * 40):
    built = library(folder / "libcore.so", PROVIDER, "-DPOINTER=void*", "-w", *flags)
    members = {"core/lib/libcore.so": built, "core/version.py": f"git_version = '{commit}'\r\n"}
    return wheel(folder / "core-1.0-py3-none-any.whl", members)


@pytest.fixture(scope="module")
def matched(tmp_path_factory):
    """A folder with both libraries, and a wheel of each."""
    folder = tmp_path_factory.mktemp("matched")
    provider(folder)
    built = library(folder / "_ext.so", CONSUMER, folder / "libcore.so")
    members = {"ext/_ext.so": built, "ext/version.py": f'__core_gitrev__: str = "{"a" * 40}"'}
    wheel(folder / "ext.whl", members)
    return folder


def test_a_matched_pair_raises_no_alarm_in_any_form(lab, matched):
    for paths in [matched.glob("*.whl"), matched.glob("*.so"), [matched]]:
        report = lab.accelrun("abi", "--json", *paths).expect(0).json
        assert (report["schema"], report["missing"], report["unchecked"]) == (1, [], [])


@pytest.mark.parametrize(
    ("flag", "cause", "words"),
    [
        ("-D_GLIBCXX_USE_CXX11_ABI=0", "string-abi", ["core::check(std::string const&)", "ABI=1"]),
        ("-DPOINTER=const void*", "signature", ["core::grow(void*)", "core::grow(void const*)"]),
        ("-DREMOVED", "absent", ["missing: core::grade()", "removed"]),
    ],
)
def test_a_missing_symbol_comes_with_both_files_and_its_cause(lab, matched, flag, cause, words):
    pair = [provider(lab.project, flag, commit="b" * 40), matched / "ext.whl"]
    both = ["ext.whl:ext/_ext.so", "core/lib/libcore.so", "a" * 40, "b" * 40]
    lab.accelrun("abi", *pair).expect(1, "1 missing symbol", *words, *both)
    assert [it["cause"] for it in lab.accelrun("abi", "--json", *pair).json["missing"]] == [cause]
    assert not any((lab.home / "tmp").iterdir())


def test_imports_of_a_library_that_was_not_given_are_unknown(lab, matched):
    lab.accelrun("abi", matched / "ext.whl").expect(0, "not checked: 3 imports", "libcore.so not")


def test_a_symbol_version_that_the_provider_lacks(lab):
    def core(version):
        script = lab.write("versions", f"{version} {{ global: *; }};")
        flag = f"-Wl,--version-script={script}"
        return library(lab.project / "libcore.so", "void f() {}", flag)

    library(lab.project / "ext.so", "void f(); void g() { f(); }", core("V2"))
    lab.accelrun("abi", ".").expect(0)
    core("V1")
    lab.accelrun("abi", ".").expect(1, "missing: f()", "another version")


def test_a_provider_for_another_machine_is_a_problem(lab, matched):
    body = bytearray((matched / "libcore.so").read_bytes())
    struct.pack_into("H", body, 18, 243)
    (lab.project / "libcore.so").write_bytes(body)
    lab.accelrun("abi", "libcore.so", matched / "ext.whl").expect(1, "for another machine")


def test_a_truncated_or_foreign_file_is_named(lab, matched):
    whole = (matched / "libcore.so").read_bytes()
    (lab.project / "cut.so").write_bytes(whole[:-100])
    (lab.project / "cut.whl").write_bytes((matched / "ext.whl").read_bytes()[:-100])
    lab.write("text.so", "not a library")
    wheel(lab.project / "inner.whl", {"p/cut.so": whole[:5000]})
    for name, words in [
        ("cut.so", "truncated"),
        ("cut.whl", "truncated"),
        ("text.so", "not an ELF file"),
        ("inner.whl", "p/cut.so"),
    ]:
        lab.accelrun("abi", name).expect(1, name, words)
    lab.accelrun("abi", "absent.whl").expect(2, "absent.whl")
    wheel(lab.project / "script.whl", {"p/libc.so": "INPUT ( libc.so.6 )", "p/a.so.1-gdb.py": ""})
    lab.accelrun("abi", "script.whl").expect(0, "nothing was checked")


def test_what_is_beyond_the_limits_is_refused_under_a_memory_cap(lab, matched):
    wheel(lab.project / "bomb.whl", {"p/a.so": bytes(80 << 20)})
    wheel(lab.project / "names.whl", {f"{n}{'x' * 60000}": "" for n in range(600)})
    # A file with holes, whose dynamic segment claims a whole GiB of it.
    body = bytearray((matched / "libcore.so").read_bytes())
    headers = range(64, 64 + 56 * struct.unpack_from("H", body, 56)[0], 56)
    dynamic = next(at for at in headers if struct.unpack_from("I", body, at) == (2,))
    struct.pack_into("Q", body, dynamic + 32, 1 << 30)
    with open(lab.project / "huge.so", "wb") as file:
        file.write(body)
        file.truncate(2 << 30)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))

    for name, limit in [("bomb.whl", "100 times"), ("names.whl", "32 MiB"), ("huge.so", "128 MiB")]:
        lab.accelrun("abi", name, preexec_fn=cap).expect(1, name, f"limit of {limit}")


@pytest.mark.parametrize(
    ("backend", "binding", "count"),
    [
        ("0.29.0", "0.29.0", 0),
        ("0.29.0", "0.29.1", 2),
        ("0.29.0", "0.28.0", 5),
        ("0.29.1", "0.29.0", 1),
    ],
)
def test_the_real_loader_agrees_about_mlx(lab, backend, binding, count):
    releases = [f"mlx_cpu-{backend}", f"mlx-{binding}"]
    pair = [needed(next(TOOLS.glob(f"wheels/{it}-*.whl"), None), it) for it in releases]
    report = lab.accelrun("abi", "--json", *pair).expect(min(count, 1)).json
    missing = [it["symbol"] for it in report["missing"]]
    assert len(missing) == count
    # All these wheels have one ABI. `version()` only gained a tag, with its new return type.
    assert "string-abi" not in [it["cause"] for it in report["missing"]]

    for path in pair:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(lab.project)
    loaded = lab.run(sys.executable, "-c", "import mlx.core").expect(min(count, 1))
    named = re.findall(r"undefined symbol: (\w+)", loaded.err)
    assert len(named) == min(count, 1) and set(named) <= set(missing)


def test_a_link_to_a_folder_elsewhere_is_named_as_not_checked(lab, matched):
    (lab.project / "lib").mkdir()
    (lab.project / "lib64").symlink_to("lib")
    (lab.project / "ext").symlink_to(matched)
    (note,) = lab.accelrun("abi", "--json", ".").expect(0).json["notes"]
    assert '/ext" is a link to a folder elsewhere, whose files were not checked' in note
