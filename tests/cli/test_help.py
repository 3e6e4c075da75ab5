"""The help, the manual, and the commands that messages recommend."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from gateway.api.accounts import AccountFields
from gateway.cli import main

PROJECT = Path(__file__).parents[2]
MANUAL = (PROJECT / "docs" / "cli.md").read_text()


def walk(command, name="farebox"):
    yield name, command
    if isinstance(command, click.Group):
        ctx = click.Context(command)
        for child in command.list_commands(ctx):
            yield from walk(command.get_command(ctx, child), f"{name} {child}")


COMMANDS = dict(walk(main))


def parse(line):
    """Parses a command line without running it."""
    command, words = main, shlex.split(line, comments=True)[1:]
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), words.pop(0))
    command.make_context("farebox", words).close()


@pytest.fixture(autouse=True)
def example_files(tmp_path, monkeypatch):
    (tmp_path / "churn.md").touch()
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example_that_parses(name, offline):
    shown = offline(*name.split()[1:], "--help").stdout.partition("Example")[2]
    examples = [line.strip() for line in shown.splitlines() if line.strip().startswith(name)]
    assert examples
    for example in examples:
        parse(example)


def test_the_manual_names_every_command():
    leaves = [name for name, command in COMMANDS.items() if not isinstance(command, click.Group)]
    assert [name for name in leaves if not re.search(rf"{name}\b", MANUAL)] == []


def test_the_manuals_examples_parse():
    examples = re.findall(r"^farebox .*", MANUAL, re.MULTILINE)
    assert examples
    for example in examples:
        parse(example)


def test_every_field_of_an_account_has_a_flag():
    for name in ("farebox accounts create", "farebox accounts update"):
        assert AccountFields.model_fields.keys() <= {param.name for param in COMMANDS[name].params}


def test_a_mistyped_command_gets_a_suggestion(offline):
    assert "Did you mean 'accounts'" in offline("acounts", "list", code=2).stderr


def test_the_help_loads_no_server_code():
    script = "import sys, gateway.cli as c; c.main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    assert "gateway.cli.prices" in loaded
    assert {"aiohttp", "redis", "pydantic", "genai_prices"}.isdisjoint(loaded)
