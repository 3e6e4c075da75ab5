"""The README's first screen, as a newcomer follows it."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

README = (Path(__file__).parent.parent / "README.md").read_text()


def test_a_key_and_the_sdk_reach_the_402(start_farebox):
    server = start_farebox(FAREBOX_REDIS_URL=None, FAREBOX_ADMIN_TOKEN=None)
    env = server.env | {"FAREBOX_DATA_DIR": str(server.data_dir)}

    def run(*arguments):
        return subprocess.run(
            [sys.executable, *arguments], env=env, capture_output=True, text=True, check=True
        ).stdout

    command = shlex.split(re.search(r"^\$ farebox (keys create .*)", README, re.MULTILINE)[1], comments=True)
    secret = re.search(r"sk-fb-\w+", run("-m", "gateway", *command))[0]
    program = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    printed = run("-c", program.replace("http://127.0.0.1:8402", server.url).replace("sk-fb-…", secret))
    assert re.match(r"402 acme/ci has \$0\.\d+ left of its \$0\.50 cap", printed)
