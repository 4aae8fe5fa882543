"""Runs a workflow's jobs as a GitHub runner would: each in an empty folder, its steps in order.

Scripts run for real. Checkouts and artifacts are copies of files, and containers are not started.
"""

import re
import shutil

import yaml

WORKFLOW = ".github/workflows/accelrun.yml"


def load(project):
    return yaml.safe_load((project / WORKFLOW).read_text())


class Runner:
    def __init__(self, lab):
        self.lab = lab
        self.jobs = load(lab.project)["jobs"]
        self.artifacts = lab.home / "artifacts"
        self.outputs = {}

    def job(self, name, shard=None):
        """The results of its scripts, and its folder."""
        job = self.jobs[name]
        values = {"'${{'": "${{", "matrix.shard": str(shard), "github.token": "token"}
        for need in job.get("needs", []):
            values |= {f"needs.{need}.outputs.{k}": v for k, v in self.outputs[need].items()}

        def expand(text):
            return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: values[found[1]], str(text))

        folder = self.lab.home / "runner" / f"{name} {shard}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        results = []
        for step in job["steps"]:
            condition = step.get("if", "")
            if any(it.code for it in results) and "!cancelled()" not in condition:
                continue
            if any(not (folder / it).exists() for it in re.findall(r"Files\('(.*?)'", condition)):
                continue
            if "uses" in step:
                self._action(step["uses"], {k: expand(v) for k, v in step["with"].items()}, folder)
                continue
            env = {k: expand(v) for k, v in (job.get("env", {}) | step.get("env", {})).items()}
            output = self.lab.write("../step-output", "")
            env |= {"GITHUB_OUTPUT": str(output), "RUNNER_TEMP": self.lab.env["TMPDIR"]}
            script = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", expand(step["run"])]
            results.append(self.lab.run(*script, env=env, cwd=folder))
            for key, value in (line.split("=", 1) for line in output.read_text().splitlines()):
                values[f"steps.{step['id']}.outputs.{key}"] = value
        failed = any(it.code for it in results)
        declared = {} if failed else job.get("outputs", {})
        self.outputs[name] = {key: expand(value) for key, value in declared.items()}
        return results, folder

    def passes(self, name, shard=None):
        results, folder = self.job(name, shard)
        results[-1].expect(0)
        return folder

    def _action(self, action, inputs, folder):
        if action.startswith("actions/checkout@"):
            shutil.copytree(self.lab.project, folder, dirs_exist_ok=True)
        elif action.startswith("actions/upload-artifact@"):
            kept = self.artifacts / inputs["name"]
            kept.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / inputs["path"], kept / inputs["path"].rpartition("/")[2])
        else:
            assert action.startswith("actions/download-artifact@")
            found = list(self.artifacts.glob(inputs.get("name") or inputs["pattern"]))
            assert found or "pattern" in inputs
            for kept in found:
                shutil.copytree(kept, folder / inputs.get("path", "."), dirs_exist_ok=True)
