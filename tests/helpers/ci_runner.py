"""Runs a workflow's jobs as a GitHub runner would: each in an empty folder, its steps in order.

Scripts run for real. Checkouts, artifacts and the cache are copies, and containers are not started.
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
        self.cache = {}
        self.folder_cache = {}
        self.journal_cache = {}
        self.attempt = 1
        self.event = "push"
        self._run_id = 1

    def next_run(self):
        """Only the cache outlasts a run of the workflow."""
        shutil.rmtree(self.artifacts)
        self.outputs.clear()
        self._run_id += 1

    def job(self, name, shard=None):
        """The results of its scripts, and its folder."""
        job = self.jobs[name]
        values = {"'${{'": "${{", "matrix.shard": str(shard), "github.token": "token"}
        values |= {"github.run_id": str(self._run_id), "github.run_attempt": str(self.attempt)}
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
            has_failed = any(it.code for it in results)
            despite_failure = "!cancelled()" in condition or "always()" in condition
            if has_failed != ("failure()" in condition) and not despite_failure:
                continue
            if f"github.run_attempt != {self.attempt}" in condition:
                continue
            if any(not [*folder.glob(it)] for it in re.findall(r"Files\('(.*?)'", condition)):
                continue
            if f"github.event_name != '{self.event}'" in condition:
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
            source, kept = folder / inputs["path"], self.artifacts / inputs["name"]
            shutil.rmtree(kept, ignore_errors=True)
            kept.mkdir(parents=True)
            for file in source.iterdir() if source.is_dir() else [source]:
                shutil.copy(file, kept)
        elif action.startswith("actions/cache/save@") and "*" in inputs["path"]:
            files = {it.relative_to(folder): it.read_bytes() for it in folder.glob(inputs["path"])}
            self.journal_cache.setdefault(inputs["key"], files)
        elif action.startswith("actions/cache/restore@") and "*" in inputs["path"]:
            keys = [key for key in self.journal_cache if key.startswith(inputs["restore-keys"])]
            for path, data in self.journal_cache[keys[-1]].items() if keys else ():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(data)
        elif action.startswith("actions/cache/save@") and (folder / inputs["path"]).is_dir():
            copy = self.lab.home / "cache" / inputs["key"]
            if not copy.exists():
                self.folder_cache[inputs["key"]] = shutil.copytree(folder / inputs["path"], copy)
        elif action.startswith("actions/cache/save@"):
            # GitHub never replaces an entry.
            self.cache.setdefault(inputs["key"], (folder / inputs["path"]).read_bytes())
        elif action.startswith("actions/cache/restore@"):
            if keys := [key for key in self.cache if key.startswith(inputs["restore-keys"])]:
                (folder / inputs["path"]).parent.mkdir(parents=True)
                (folder / inputs["path"]).write_bytes(self.cache[keys[-1]])
            if keys := [key for key in self.folder_cache if key.startswith(inputs["restore-keys"])]:
                shutil.copytree(self.folder_cache[keys[-1]], folder / inputs["path"])
        else:
            assert action.startswith("actions/download-artifact@")
            found = list(self.artifacts.glob(inputs.get("name") or inputs["pattern"]))
            assert found or "pattern" in inputs
            for kept in found:
                shutil.copytree(kept, folder / inputs.get("path", "."), dirs_exist_ok=True)
