"""Sessions, and requests from other sites."""

import asyncio

import pytest

from gateway.console import sessions
from gateway.errors import GatewayError
from tests.support.console import Visitor, field_of, text_of
from tests.support.servers import ADMIN_TOKEN


def test_a_link_survives_the_sign_in(farebox):
    visitor = Visitor(farebox)
    form = visitor.get("/tasks", by="model").headers["location"]
    signed_in = visitor.http.post(form, data={"secret": f" {ADMIN_TOKEN}\r\n"})
    assert signed_in.headers["location"] == "/console/tasks?by=model"
    assert visitor.http.get(form).headers["location"] == "/console/tasks?by=model"


@pytest.mark.parametrize(
    "target",
    ["//example.com", "https://example.com", "/\\example.com", "/accounts/../../api", "/tasks?\r\nX: 1"],
)
def test_a_sign_in_leads_only_into_the_console(console, target):
    assert console.sign_in(ADMIN_TOKEN, next=target).headers["location"] == "/console"


def test_the_cookie_is_guarded_and_the_store_keeps_no_secret(farebox, admin, root, redis_server):
    manager, visitor = admin.open(root, "manager"), Visitor(farebox)
    for secret in (ADMIN_TOKEN, manager.secret):
        cookie = visitor.sign_in(secret).headers["set-cookie"]
        assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and "Secure" not in cookie
        names = list(redis_server.client.scan_iter("*session:*", count=10_000))
        stored = b" ".join(names + [redis_server.client.get(name) for name in names]).decode()
        assert names and all(redis_server.client.pttl(name) > 0 for name in names)
        assert secret not in stored and visitor.http.cookies["farebox_session"] not in stored


def test_only_a_manager_key_or_the_admin_token_signs_in(farebox, admin, root):
    for secret, cause in ((admin.open(root).secret, "agent key"), ("a-wrong-token", "neither")):
        response = Visitor(farebox).sign_in(secret)
        assert "set-cookie" not in response.headers and secret not in response.text
        assert cause in field_of(response, "secret")[1]


def test_signing_out_ends_the_session_itself(console):
    token = console.http.cookies["farebox_session"]
    console.post("/sign-out")
    again = console.http.get("/console", headers={"Cookie": f"farebox_session={token}"})
    assert again.headers["location"] == "/console/sign-in"


def test_a_session_holds_on_every_replica_while_its_credential_does(start_farebox):
    first = start_farebox()
    second = start_farebox(
        FAREBOX_ADMIN_TOKEN="another-admin-token", FAREBOX_PUBLIC_URL="https://example.com/farebox"
    )

    def on_second(visitor):
        cookie = f"farebox_session={visitor.http.cookies['farebox_session']}"
        return second.http.get(f"{second.url}/console", headers={"Cookie": cookie})

    manager = first.admin.open("acme", "manager")
    visitor = Visitor(first, manager.secret)
    assert 'href="/farebox/console/accounts"' in on_second(visitor).text
    cookie = Visitor(second).sign_in(manager.secret).headers["set-cookie"]
    assert "Secure" in cookie and "Path=/farebox/console" in cookie
    first.admin.delete(f"/api/keys/{manager.id}")
    assert on_second(visitor).status_code == visitor.get().status_code == 303
    assert on_second(Visitor(first, ADMIN_TOKEN)).status_code == 303


async def test_failures_slow_their_address_and_lock_nobody_out(ledger, monkeypatch):
    pauses, sleep = [], asyncio.sleep

    class Clock:
        @staticmethod
        def sleep(seconds):
            pauses.append(seconds)
            return sleep(0)

    monkeypatch.setattr(sessions, "asyncio", Clock)
    for _ in range(20):
        with pytest.raises(GatewayError, match="neither"):
            await sessions.begin(ledger, "a-wrong-token", "one address")
    for address in ("one address", "another"):
        token = await sessions.begin(ledger, ADMIN_TOKEN, address)
        assert (await sessions.actor_of(ledger, token)).role == "admin"
    assert pauses[:3] == [0, 0.25, 0.5] and pauses[-3:] == [3, 3, 0]


@pytest.mark.parametrize(
    "request_fields",
    [
        {"token": ""},
        {"token": sessions.form_token("another session")},
        {"headers": {"Sec-Fetch-Site": "cross-site"}},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
        {"headers": {"Origin": "https://example.com"}},
        {"headers": {"Origin": "null"}},
    ],
)
def test_a_form_from_elsewhere_changes_nothing(console, admin, root, request_fields):
    response = console.post("/accounts", path=root, **request_fields)
    assert response.status_code == 403 and "nothing was changed" in text_of(response)
    assert admin.request("GET", f"/api/accounts/{root}").status_code == 404
    assert console.post("/accounts", {"Origin": console.server.url}, path=root).status_code == 303


def test_another_site_cannot_sign_a_person_in(farebox):
    response = Visitor(farebox).sign_in(ADMIN_TOKEN, {"Sec-Fetch-Site": "cross-site"})
    assert response.status_code == 403 and "set-cookie" not in response.headers


def test_the_cookie_opens_nothing_but_the_console(console):
    cookie = f"farebox_session={console.http.cookies['farebox_session']}"
    assert console.http.get("/api/me", headers={"Cookie": cookie}).status_code == 401


@pytest.mark.parametrize("page", ["/handoffs", "/no-such-page", "/static/console.js"])
def test_every_answer_carries_the_policy(console, page):
    policy = console.get(page).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
