"""Backups, the price list and the config."""

import gzip
import http.server
import json
import threading

import pytest

from tests.support.servers import ADMIN_TOKEN

CONFIG = """
[providers.local]
kind = "compatible"
base_url = "http://127.0.0.1:1/v1"

[prices."local/small"]
input = "0.10"
output = "0.40"

[prices."local/big"]
like = "openai/gpt-4o"

[models.fast]
routes = ["local/small", "local/big"]
"""
MODEL = {"id": "gpt-4o", "match": {"equals": "gpt-4o"}, "prices": {"input_mtok": 7, "output_mtok": 77}}
PRICES = json.dumps([{"id": "openai", "name": "OpenAI", "api_pattern": "x", "models": [MODEL]}]).encode()


@pytest.fixture
def serve():
    """serve(body) gives the address of a server that answers every GET so."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body, status, missing = self.server.answer
            self.send_response(status)
            self.send_header("Content-Length", str(len(body) + missing))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def answer(body, status=200, missing=0):
        server.answer = body, status, missing
        return f"http://127.0.0.1:{server.server_port}"

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield answer
        server.shutdown()


def test_a_backup_restores_only_when_told_to_replace(offline, start_farebox, tmp_path):
    server = start_farebox(FAREBOX_JOURNAL_KEEP_ENTRIES=0)
    cli, file = offline.using(FAREBOX_URL=server.url, FAREBOX_ADMIN_TOKEN=ADMIN_TOKEN), tmp_path / "b.gz"
    cli("accounts", "create", "acme", "--cap", "credits=1")
    saved = cli.json("backup", file)
    assert (file.stat().st_mode & 0o777, file.stat().st_size) == (0o600, saved["bytes"])
    assert "--replace" in cli("backup", file, code=1).stderr

    cli("accounts", "update", "acme", "--cap", "credits=2")
    assert "--replace" in cli("restore", file, code=1).stderr
    assert cli.json("accounts", "show", "acme")["remaining"] == "2"
    assert cli.json("restore", file, "--replace")["records"] == saved["records"]
    assert cli.json("accounts", "show", "acme")["remaining"] == "1"
    assert "Archived" in cli("archive").stdout
    cli("audit")

    file.write_text("not a backup")
    assert "backup" in cli("restore", file, "--replace", code=2).stderr


WHOLE = gzip.compress(b'{"format": 1, "estimated_records": 1}\n{}\n{"end": true, "records": 1}\n')


@pytest.mark.parametrize(
    ("body", "missing", "code"),
    [(WHOLE[:-4], 0, 1), (WHOLE[:-4], 4, 3), (gzip.compress(b'{"format": 1}\n'), 0, 1), (b"<html>", 0, 1)],
    ids=["cut gzip", "broken connection", "no last line", "not gzip"],
)
def test_a_broken_backup_leaves_the_old_file_and_nothing_else(offline, serve, tmp_path, body, missing, code):
    cli, file = offline.using(FAREBOX_URL=serve(WHOLE), FAREBOX_ADMIN_TOKEN=ADMIN_TOKEN), tmp_path / "b.gz"
    cli("backup", file)
    serve(body, missing=missing)
    cli("backup", file, "--replace", code=code)
    cli("backup", tmp_path / "new.gz", code=code)
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], WHOLE)


def test_a_failed_audit_exits_with_1(offline, serve):
    found = {"ok": False, "problems": ["acme is off by $1"], "trees": 1, "accounts": 1, "entries": 2}
    cli = offline.using(FAREBOX_URL=serve(json.dumps(found).encode()), FAREBOX_ADMIN_TOKEN=ADMIN_TOKEN)
    assert "acme is off by $1" in cli("audit", code=1).stdout
    assert cli.json("audit", code=1) == found


@pytest.mark.parametrize("bad", [(b"<html>",), (b"[]",), (PRICES, 500), (PRICES[:-9], 200, 9)], ids=repr)
def test_a_bad_download_keeps_the_old_prices(offline, serve, bad):
    offline("prices", "update", "--url", serve(PRICES))
    assert "The old list is kept" in offline("prices", "update", "--url", serve(*bad), code=1).stderr
    assert offline.json("prices", "show", "gpt-4o")[0]["rates"] == {"input": "7", "output": "77"}


def test_check_says_what_each_alias_costs(offline, tmp_path):
    (config := tmp_path / "farebox.toml").write_text(CONFIG)
    rows = [line.split() for line in offline("check", config).stdout.splitlines()]
    assert ["fast", "local/small", "$0.10", "$0.40"] in [row[:4] for row in rows]
    assert ["or", "else", "local/big", "$2.50", "$10.00"] in [row[:5] for row in rows]
    assert "If that fails" in offline("prices", "show", "fast", "--config", config).stdout
    assert "has no price" in offline("prices", "show", "local/new", "--config", config, code=5).stderr
    assert "simulated/demo" in offline("check").stdout


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("prot = 1\n" + CONFIG, "Did you mean port"),
        (CONFIG.replace('"local/big"]\n', '"local/huge"]\n', 1), "local/big"),
        (CONFIG + '[[webhooks]]\nurl = "http://127.0.0.1:1"\nsecret_env = "UNSET_SECRET"', "UNSET_SECRET"),
    ],
    ids=["setting", "route", "webhook"],
)
def test_check_names_what_is_wrong(offline, tmp_path, config, cause):
    (tmp_path / "farebox.toml").write_text(config)
    assert cause in offline("check", "--config", tmp_path / "farebox.toml", code=1).stderr
