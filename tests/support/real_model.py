"""A real model for opt-in tests: SmolLM2, served on loopback by `transformers serve`.

Install `transformers[serving]` and torch anywhere, and name the program in FAREBOX_TEST_TRANSFORMERS.
"""

import os
import shutil
import subprocess

import httpx2
import pytest

from tests.support.servers import eventually, free_port

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = f"local/{NAME}"
# In nanos per token: $0.10 and $0.40 per million.
INPUT_NANOS, OUTPUT_NANOS = 100, 400
# The first start downloads the model.
START_SECONDS_MAX = 280


@pytest.fixture(scope="session")
def real_model(tmp_path_factory):
    """The config of a gateway that has SmolLM2 as `MODEL`."""
    named = os.environ.get("FAREBOX_TEST_TRANSFORMERS", "").strip()
    if not named:
        pytest.skip("set FAREBOX_TEST_TRANSFORMERS to the `transformers` program to test with a real model")
    program = shutil.which(named)
    assert program, f"FAREBOX_TEST_TRANSFORMERS names {named}, which is not a program"
    port, log = free_port(), tmp_path_factory.mktemp("transformers") / "log"
    command = [program, "serve", NAME, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--device", "cpu", "--dtype", "float32", "--default-seed", "0"]
    one_thread = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    with log.open("w") as output:
        server = subprocess.Popen(command, env=os.environ | one_thread, stdout=output, stderr=output)

    def is_up():
        assert server.poll() is None, log.read_text()
        try:
            return http.get(f"http://127.0.0.1:{port}/health").is_success
        except httpx2.TransportError:
            return False

    try:
        with httpx2.Client(trust_env=False) as http:
            eventually(is_up, START_SECONDS_MAX)
        yield f"""
            [providers.local]
            kind = "compatible"
            base_url = "http://127.0.0.1:{port}/v1"
            [prices."{MODEL}"]
            input = "0.10"
            output = "0.40"
            context_window = 8192
            max_output_tokens = 2048
        """
    finally:
        server.kill()
        server.wait()
