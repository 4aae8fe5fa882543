"""`--help` of the binary, of each of its commands, and of the plugin."""

# ruff: noqa: F811

import re

from snapshots import snapshot, transcript  # noqa: F401


def help_pages(lab, *command):
    """The command's page, and those of all the commands that it lists, by their names."""
    page = transcript(lab, *command, "--help")
    yield "-".join(command), page
    listing = page.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", listing, re.M):
        if name != "help":
            yield from help_pages(lab, *command, name)


def test_binary(lab, snapshot):
    pages = dict(help_pages(lab, "accelrun"))
    assert "accelrun-ci-github" in pages
    for name, page in pages.items():
        assert page == snapshot(name=name)


def test_plugin(lab, snapshot):
    page = lab.run("pytest", "--help", env={"COLUMNS": "120"}).expect(0).out
    assert re.search(r"^running on accelerators:\n(.+\n)+", page, re.M)[0] == snapshot
