"""The manual's examples run, each page from top to bottom in a folder of its own."""

import re
import shlex
from pathlib import Path

import pytest
import typer

import fairneck as fn
from fairneck.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    """Python blocks, and console blocks of fairneck commands. `sh` blocks set things up, and are not run."""
    return re.findall(r"```(python|console)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.filterwarnings("ignore::fairneck.errors.FairneckWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem
)
def test_examples_run(page, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for command in re.findall(
            r"^\$ fairneck (.*)", code.replace("\\\n", ""), re.MULTILINE
        ):
            assert run(*shlex.split(command))[0] == 0, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_reference_names_everything():
    api, commands = (
        (ROOT / "docs" / name).read_text() for name in ("api.md", "commands.md")
    )
    assert not [
        name
        for name in [*dir(fn), *fn.FairEncoder().get_params()]
        if not re.search(rf"\b{name}\b", api) and name != "__version__"
    ]
    for name, command in typer.main.get_command(app).commands.items():
        options = [
            each.opts[0] for each in command.params if each.opts[0].startswith("--")
        ]
        assert not [
            word for word in (f"fairneck {name}", *options) if word not in commands
        ]
