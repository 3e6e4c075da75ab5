"""Which server a command talks to, and with which credential."""

from tests.support.servers import ADMIN_TOKEN, free_port


def test_with_no_server_it_says_how_to_start_one(offline):
    assert "farebox serve" in offline("accounts", "list", code=3).stderr
    nobody = offline.using(FAREBOX_URL=f"http://127.0.0.1:{free_port()}", FAREBOX_ADMIN_TOKEN=ADMIN_TOKEN)
    assert "Can't reach" in nobody("accounts", "list", code=3).stderr
    assert "FAREBOX_URL" in nobody.using(FAREBOX_URL="localhost:8402")("audit", code=2).stderr


def test_the_data_directorys_token_goes_only_to_its_own_server(offline, start_farebox, provider):
    local = start_farebox(FAREBOX_ADMIN_TOKEN=None)
    here = offline.using(FAREBOX_DATA_DIR=local.data_dir)
    offline("accounts", "create", "acme", "--data-dir", local.data_dir)
    here.using(FAREBOX_URL=f"{local.url}/v1/")("accounts", "show", "acme")
    here.using(http_proxy=f"http://127.0.0.1:{free_port()}", no_proxy=None, NO_PROXY=None)("audit")

    other = here.using(FAREBOX_URL=f"http://127.0.0.1:{free_port()}")
    assert "Set FAREBOX_ADMIN_TOKEN" in other("accounts", "list", code=4).stderr
    assert "Give only one" in other("accounts", "list", "--data-dir", local.data_dir, code=2).stderr

    local.kill()
    assert (local.data_dir / "url").exists()
    assert "No Farebox server is running" in here("accounts", "list", code=3).stderr


def test_a_key_wins_over_the_admin_token(cli, admin, root):
    both = cli.using(FAREBOX_API_KEY=admin.open(root, caps={"credits": "1"}).secret)
    assert both.json("accounts", "show")["path"] == root
    refusal = both("accounts", "update", root, "--cap", "credits=2", code=4).stderr
    assert "came from FAREBOX_API_KEY" in refusal


def test_a_bad_credential_is_traced_and_not_repeated(cli):
    refusal = cli.using(FAREBOX_ADMIN_TOKEN="not-the-token")("accounts", "list", code=4).stderr
    assert "FAREBOX_ADMIN_TOKEN" in refusal
    assert "not-the-token" not in refusal


def test_a_name_cannot_reach_another_route(cli):
    cli("accounts", "show", "../keys", code=2)
    cli("accounts", "show", "a?b#c", code=2)
