"""The OpenAPI document, and generated requests against it.

FAREBOX_TEST_EXAMPLES sets the examples for each operation, for a longer run.
"""

import json
import os
import subprocess
import sys

import pytest

from tests.support.tasks import call, handoff_of, hold

EXAMPLES = os.environ.get("FAREBOX_TEST_EXAMPLES", "")
HOOKS = 'import schemathesis\nschemathesis.serializer.alias("application/gzip", "application/octet-stream")'


def things(server):
    """By the route's first word, the id or path of something that exists, so that requests get past 404."""
    server.admin.post("/api/accounts", path="acme", balances={"credits": "99", "tokens": 10**7})
    key = server.admin.open("acme/task", caps={"credits": "10"}, balances={"credits": "99", "tokens": 10**7})
    return {
        "accounts": server.admin.post("/api/accounts", path="acme/other")["path"],
        "state": key.path,
        "keys": server.admin.key(key.path).id,
        "calls": call(key).headers["x-farebox-call-id"],
        "holds": hold(key, "1").json()["id"],
        "handoffs": handoff_of(hold(key, "50"))["id"],
        "orders": key.post("/api/orders", side="sell", resource="tokens", lots=1, price="1")["id"],
        "results": key.post("/api/results", title="t", content="c", price="0")["id"],
    }


def config_for(server):
    # A real `wait` would hold the run up for minutes.
    lines = ['hooks = "hooks"\n[parameters]\n"query.wait" = "0"']
    for word, target in things(server).items():
        parameters = f'{{ "path.id" = "{target}", "path.path" = "{target}", "query.wait" = "0" }}'
        lines.append(f'[[operations]]\ninclude-path-regex = "^/api/{word}/"\nparameters = {parameters}')
    return "\n".join(lines)


@pytest.mark.parametrize("role", ["admin", "manager"] if EXAMPLES else ["admin"])
def test_generated_requests_get_no_500_and_answers_match_the_document(
    start_farebox, provider, tmp_path, role
):
    server = start_farebox(provider.config())
    (tmp_path / "schemathesis.toml").write_text(config_for(server))
    (tmp_path / "hooks.py").write_text(HOOKS)
    key = server.admin if role == "admin" else server.admin.key("acme", role)
    options = {
        "--header": f"Authorization: Bearer {key.secret}",
        "--checks": "not_a_server_error,response_schema_conformance,content_type_conformance",
        "--phases": "coverage,fuzzing" if EXAMPLES else "fuzzing",
        "--max-examples": EXAMPLES or 5,
        "--seed": "1",
        "--max-redirects": "0",
        "--generation-database": "none",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/api/openapi.json"]
    command += [f"{name}={value}" for name, value in options.items()]
    # Its manager would close its own account early on, and then get no further than that refusal.
    command += ["--exclude-path=/api/outcomes"] * (role == "manager")
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(run.stdout[-6000:])
    assert run.returncode == 0 and "generated" in run.stdout, run.stderr
    assert server.logged("bug") == []
    assert server.admin.get("/api/audit")["problems"] == []


def test_the_document_needs_no_key_and_refers_only_to_what_it_defines(farebox):
    document = farebox.http.get(f"{farebox.url}/api/openapi.json").json()
    references = {part.partition('"')[0] for part in json.dumps(document).split('"$ref": "')[1:]}
    assert references == {f"#/components/schemas/{name}" for name in document["components"]["schemas"]}


def test_bounds_are_in_json_schemas_own_words(farebox):
    schemas = farebox.http.get(f"{farebox.url}/api/openapi.json").json()["components"]["schemas"]
    ttl = schemas["NewHold"]["properties"]["ttl_seconds"]
    assert (ttl["exclusiveMinimum"], ttl["maximum"]) == (0, 7 * 86_400)
