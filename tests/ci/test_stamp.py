"""`accelrun stamp` and `accelrun verify`."""

import json
import shutil

import pytest
from ci_lab import Upstream, digest, git, library

STAMP = "accelrun-stamp.json"


@pytest.fixture
def upstream(lab):
    upstream = Upstream(lab.home / "upstream")
    lab.write("accelrun.toml", upstream.settings())
    lab.accelrun("pin").expect(0)
    return upstream


def build(lab, name, *flags, **options):
    lab.write(f"{name}/pkg/data.txt", name)
    lab.accelrun("stamp", name, *flags, **options).expect(0)
    return json.loads((lab.project / name / STAMP).read_text())


def test_a_stamp_records_the_lock_the_files_and_the_targets(lab, upstream):
    source = "#include <string>\nint size(const std::string& s) { return s.size(); }"
    library(lab.project / "a/liba.so", source, "-D_GLIBCXX_USE_CXX11_ABI=0")
    stamp = build(lab, "a", env={"TORCH_CUDA_ARCH_LIST": "8.6;9.0+PTX"})
    assert stamp["schema"] == 1
    assert stamp["lock"]["upstreams"]["torch"]["commit"] == upstream.first
    assert stamp["files"]["pkg/data.txt"] == digest(b"a")
    assert (stamp["architectures"], stamp["cxx_abi"]) == (["8.6", "9.0+PTX"], "pre-cxx11")
    unknown = build(lab, "b", env={"TORCH_CUDA_ARCH_LIST": "8.6 Hopper"})
    assert (unknown["architectures"], unknown["cxx_abi"]) == ([], None)
    lab.accelrun("verify", "a", "b").expect(0, upstream.first[:12])


def test_a_checkout_at_another_commit_is_not_stamped(lab, upstream):
    moved = upstream.move()
    git(lab.project, "clone", "-q", upstream.path, "torch")
    lab.write("torch/dist/a.txt", "")
    lab.accelrun("stamp", "torch/dist").expect(1, upstream.first, moved)
    assert not (lab.project / "torch/dist" / STAMP).exists()
    git(lab.project / "torch", "checkout", "-q", upstream.first)
    lab.accelrun("stamp", "dist", cwd=lab.project / "torch").expect(0)


def test_a_commit_with_no_checkout_is_said_and_recorded_to_be_unchecked(lab, upstream):
    lab.write("a/data.txt", "")
    unchecked = f"torch pinned at {upstream.first[:12]} (not checked)"
    lab.accelrun("stamp", "a").expect(0, 'there is no git checkout at "torch"', unchecked)
    assert json.loads((lab.project / "a" / STAMP).read_text())["unchecked_upstreams"] == ["torch"]
    git(lab.project, "clone", "-q", upstream.path, "torch")
    assert "unchecked_upstreams" not in build(lab, "b")
    lab.accelrun("verify", "a", "b").expect(
        0, unchecked, f"b: 1 file, torch at {upstream.first[:12]}"
    )


def test_nothing_is_stamped_without_outputs_or_a_lock(lab, upstream):
    lab.accelrun("stamp", "dist").expect(2, "not a folder")
    (lab.project / "dist").mkdir()
    lab.accelrun("stamp", "dist").expect(1, "is empty")
    (lab.project / "accelrun.lock").unlink()
    lab.accelrun("stamp", "dist").expect(1, "accelrun pin")


def test_builds_from_two_commits_are_both_named(lab, upstream):
    build(lab, "early")
    moved = upstream.move()
    lab.accelrun("pin").expect(0)
    build(lab, "late")
    lab.accelrun("verify", "early").expect(1, "accelrun.lock", moved)
    (lab.project / "accelrun.lock").unlink()
    lab.accelrun("verify", "early", "late").expect(
        1, f'{upstream.first} in "early"', f'{moved} in "late"'
    )


def test_builds_on_two_images_are_both_named(lab):
    for name in "ab":
        image = {"image": "base:1", "digest": digest(name.encode()), "tag": None}
        lab.write("accelrun.lock", json.dumps({"schema": 1, "images": {"base": image}}))
        build(lab, name)
    lab.accelrun("verify", "a", "b").expect(1, "image base", digest(b"a"), digest(b"b"))


def test_changed_missing_and_added_files_and_a_missing_stamp(lab, upstream):
    lab.write("a/gone", "")
    build(lab, "a")
    shutil.copytree(lab.project / "a", lab.project / "copy")
    lab.accelrun("verify", "a", "copy").expect(0)
    (lab.project / "copy" / STAMP).unlink()
    (lab.project / "a/gone").unlink()
    lab.write("a/pkg/data.txt", "other")
    lab.write("a/new\x1b[2J", "")
    result = lab.accelrun("verify", "a", "copy")
    result.expect(1, digest(b"a"), digest(b"other"), '"a/gone"', "was added", '"copy" has no stamp')
    assert "\x1b" not in result.text


def test_a_link_to_a_folder_elsewhere_is_named_as_not_verified(lab, upstream):
    lab.write("a/pkg/data.txt", "")
    (lab.project / "a/inside").symlink_to("pkg")
    (lab.project / "a/outside").symlink_to(lab.home / "bin")
    build(lab, "a")
    result = lab.accelrun("verify", "a").expect(0, '"a/outside" is a link to a folder elsewhere')
    assert "inside" not in result.text


def test_a_build_for_a_newer_card_is_refused_on_an_older_one(lab, upstream):
    build(lab, "ada", "--arch", "8.9+PTX")
    build(lab, "ampere", "--arch", "8.6")
    lab.rig({"arch": "8.6"}, {"arch": "8.6"})
    result = lab.accelrun("verify", "ada", "ampere").expect(1, "8.9+PTX", "simulated")
    assert result.text.count("cannot run on 8.6") == 1
    lab.rig({"arch": "8.9"})
    lab.accelrun("verify", "ada", "ampere").expect(0, "run on 8.9")
    lab.rig({"arch": "gfx942"}, vendor="amd")
    lab.accelrun("verify", "ampere").expect(1, "gfx942")
    lab.host()
    lab.accelrun("verify", "ada").expect(0, "no pool")


@pytest.mark.parametrize("name", ["accelrun.lock", f"a/{STAMP}"])
def test_resaved_files_are_read_and_later_formats_are_refused(lab, upstream, name):
    build(lab, "a")
    path = lab.project / name
    text = path.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(text, encoding=encoding, newline="\r\n")
        lab.accelrun("verify", "a").expect(0)
    for bad, words in [('{"schema": 2}', "schema 2"), (text[:60], "line"), ("[" * 99999, "line")]:
        path.write_text(bad)
        lab.accelrun("verify", "a").expect(1, name, words)
