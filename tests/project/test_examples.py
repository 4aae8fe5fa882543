"""The examples, under the real programs that they are for."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from lab import ACCELRUN, LOOPBACK_ONLY, REPOSITORY, require


def example(lab, name, program):
    require(shutil.which(program), program)
    shutil.copytree(REPOSITORY / "examples" / name, lab.project, dirs_exist_ok=True)


def test_the_demo_suite(lab):
    example(lab, "suite", "sh")
    result = lab.accel().expect(0, "7 passed, 1 skipped")
    assert result.verdicts["test_pipeline"] == "passed" and "widened" not in result.out


def test_libfabric_proves_each_provider_and_fails_on_the_wrong_one(lab):
    example(lab, "libfabric", "fi_pingpong")
    require(shutil.which("ip"), "iproute2")
    lab.env.update(ACCELRUN_RIG="cpu:2", FI_PROVIDER="sockets")
    command = (*lab.unshare("--net"), *LOOPBACK_ONLY, "pytest", "--accel")
    lab.run(*command).expect(0, "2 passed, 1 skipped", "proven: prov_name: tcp")
    lab.write("accelrun.toml", "[variants.fi-tcp]\nenv = { FI_PROVIDER = 'shm' }")
    lab.run(*command).expect(1, "1 failed, 1 passed", "variant fi-tcp is not proven")


def test_ctest_with_the_launcher_and_with_a_resource_file(lab):
    example(lab, "ctest", "ctest")
    lab.env["CLAIMS"] = str(lab.home)
    lab.run("cmake", "-B", "build").expect(0)
    resources = lab.write("gpus.json", lab.accelrun("devices", "--ctest").expect(0).out)
    ctest = {"cwd": lab.project / "build"}
    lab.run("ctest", "-j7", **ctest).expect(0, "0 tests failed out of 7")
    lab.run("ctest", "-j7", "--resource-spec-file", resources, **ctest).expect(
        0, "100% tests passed"
    )
    without_lease = "export ACCELRUN_DEVICES=0; ./use_device.sh & ./use_device.sh && wait $!"
    lab.run("sh", "-c", without_lease).expect(1)


@pytest.mark.runners
def test_nextest(lab):
    example(lab, "nextest", "cargo-nextest")
    rustup = {"RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))}
    lab.run("cargo", "nextest", "run", "-j6", env=rustup).expect(0, "6 passed")


@pytest.mark.runners
def test_bazel_in_its_sandbox(lab):
    """For Debian's Bazel 4. Stubs take the place of what it would download."""
    example(lab, "bazel", "bazel")
    groups = ("coverage_report_generator", "lcov_merger")
    lab.write("../stub/WORKSPACE", "")
    lab.write(
        "../stub/BUILD",
        "".join(f"filegroup(name='{g}', visibility=['//visibility:public'])\n" for g in groups),
    )
    rules = {
        "cc": "binary library test toolchain toolchain_suite",
        "java": "binary import library runtime toolchain test",
    }
    for language, kinds in rules.items():
        lab.write(f"../stub/{language}/BUILD", "")
        names = (f"{language}_{kind}" for kind in kinds.split())
        lab.write(
            f"../stub/{language}/defs.bzl",
            "".join(f"def {n}(**k): native.{n}(**k)\n" for n in names),
        )
    stubbed = ("remote_coverage_tools", "rules_cc", "rules_java")
    # The sandbox shares no other folder with the host.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared:
        result = lab.run(
            *(
                "bazel",
                "--batch",
                f"--output_user_root={lab.home / 'bazel'}",
                "test",
                "--config=accel",
            ),
            *(f"--override_repository={name}={lab.home / 'stub'}" for name in stubbed),
            *("--experimental_repository_disable_download", f"--test_env=CLAIMS={shared}"),
            *(f"--run_under={ACCELRUN} exec --", "--test_output=all", "//..."),
            env={"ACCELRUN_LOCK_DIR": f"{shared}/locks"},
        )
    result.expect(0, "6 tests pass", "linux-sandbox", "waiting for 1 whole device")
