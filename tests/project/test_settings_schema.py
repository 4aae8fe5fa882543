"""The JSON Schema of accelrun.toml accepts the project's own settings, and refuses mistakes."""

import json
import re
import subprocess
import textwrap

from lab import REPOSITORY, SCRIPTS

SCHEMA = REPOSITORY / "schema" / "accelrun.schema.json"
TOML_BLOCK = re.compile(r"^ *```toml\b[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
# Tables of Cargo's configuration and of pyproject.toml.
OTHER_FILE = re.compile(r"^\[+(target|tool|project|build-system)\b", re.MULTILINE)

RULE = '[[rules]]\nmatch = "a"\n'
# Each mistake, and the path at which it must be found.
MISTAKES = {
    'timeuot = "1m"': "$",
    "quarantine = 1": "$.quarantine",
    "default-devices = 0": "$['default-devices']",
    "[[rules]]\nneed = {}": "$.rules[0]",
    RULE + "need = { device = 2 }": "$.rules[0].need",
    RULE + 'need = { devices = "two" }': "$.rules[0].need.devices",
    RULE + 'need = { vendor = "nvida" }': "$.rules[0].need.vendor",
    RULE + 'need = { needs = ["nvlnk"] }': "$.rules[0].need.needs",
    '[[commands]]\nname = "a"\nrun = "true"\nneed = { rank = 2 }': "$.commands[0].need",
    '[variants.a]\nproff = "b"': "$.variants.a",
    "[variants.a]\nenv = { A = true }": "$.variants.a.env.A",
    "[faults]\nout_of_memory = []": "$.faults",
    '[lanes.a]\nrun = "true"\nshards = "2"': "$.lanes.a.shards",
    '[ci]\nruns_on = "a"': "$.ci",
}


def errors(folder, texts):
    """The paths of the errors in each text that has any."""
    files = {str(folder / f"{number}.toml"): text for number, text in enumerate(texts)}
    for name, text in files.items():
        (folder / name).write_text(text)
    command = [SCRIPTS / "check-jsonschema", "-o", "json", "--schemafile", SCHEMA, *files]
    result = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    assert not result.get("parse_errors")
    found = {}
    for error in result["errors"]:
        found.setdefault(files[error["filename"]], []).append(error["path"])
    return found


def undescribed(schema):
    """The keys, at any depth, that have no description."""
    if isinstance(schema, dict):
        keys = schema.get("properties", {})
        yield from (key for key, value in keys.items() if not value.get("description"))
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from undescribed(part)


def test_the_examples_are_valid(tmp_path):
    texts = [file.read_text() for file in (REPOSITORY / "examples").rglob("accelrun.toml")]
    assert texts
    assert errors(tmp_path, texts) == {}


def test_the_settings_in_the_manual_are_valid(tmp_path):
    pages = [page.read_text() for page in (REPOSITORY / "docs").rglob("*.md")]
    blocks = [textwrap.dedent(block) for page in pages for block in TOML_BLOCK.findall(page)]
    texts = [block for block in blocks if not OTHER_FILE.search(block)]
    assert len(texts) >= 10
    assert errors(tmp_path, texts) == {}


def test_a_misspelt_key_or_a_wrong_value_is_refused(tmp_path):
    assert errors(tmp_path, MISTAKES) == {text: [path] for text, path in MISTAKES.items()}


def test_every_key_has_a_description():
    assert list(undescribed(json.loads(SCHEMA.read_text()))) == []
