"""Runs the command line against the shared server: in this process, or as a real one where that matters."""

import contextlib
import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from gateway.cli import main
from tests.support.servers import ADMIN_TOKEN, clean_environment, end_process


class Cli:
    def __init__(self, **env):
        self.env = env

    def using(self, **env):
        return Cli(**self.env | env)

    def as_key(self, api):
        return self.using(FAREBOX_API_KEY=api.secret, FAREBOX_ADMIN_TOKEN=None)

    def __call__(self, *words, code=0, input=None):
        env = dict.fromkeys(os.environ) | clean_environment(**self.env)
        result = CliRunner().invoke(
            main, list(map(str, words)), env=env, input=input, catch_exceptions=False, prog_name="farebox"
        )
        assert result.exit_code == code, result.output
        return result

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    @contextlib.contextmanager
    def start(self, *words, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", "gateway", *map(str, words)]
        options = pipes | {"text": True, "start_new_session": True} | options
        with subprocess.Popen(command, env=clean_environment(**self.env), **options) as process:
            try:
                yield process
            except BaseException:
                # Or a failed test would wait for it for ever.
                end_process(process, 10)
                raise


@pytest.fixture
def offline(tmp_path):
    """With no server, and an empty data directory."""
    return Cli(FAREBOX_DATA_DIR=tmp_path / "data", COLUMNS=None)


@pytest.fixture
def cli(offline, farebox):
    return offline.using(FAREBOX_URL=farebox.url, FAREBOX_ADMIN_TOKEN=ADMIN_TOKEN)
