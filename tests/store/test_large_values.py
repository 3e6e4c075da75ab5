"""Large values keep out of the way of holds, and only so many are on their way to clients."""

import asyncio

import pytest

from gateway.errors import GatewayError
from gateway.ledger import large_answers
from gateway.ledger.large_answers import BYTES_MAX, TREE_BYTES_MAX, LargeAnswers
from gateway.store.batching import BYTES_PER_RUN_MAX
from gateway.store.scripts import Script
from gateway.store.store import BULK_BYTES, Store
from tests.support.relay import Relay

COUNT = Script("count", lambda: "local n = {} for i = 2, #ARGV do n[i - 1] = #ARGV - 1 end return n")


@pytest.fixture
def relay(redis_server, stack):
    relay = Relay(redis_server.port)
    stack.callback(relay.close)
    return relay


@pytest.fixture
async def store(relay, root):
    store = Store(relay.url, root)
    yield store
    await store.close()


async def test_a_run_is_bounded_by_bytes(store):
    sharing = await asyncio.gather(*(store.run(COUNT, "a", b"", b"x" * BULK_BYTES) for _ in range(60)))
    assert set(sharing) == {BYTES_PER_RUN_MAX // BULK_BYTES}


@pytest.mark.parametrize("kind", ["write", "read", "scan", "script"])
async def test_a_hold_passes_large_traffic_that_hangs(store, relay, kind):
    key = store.tree_prefix("a") + "stuck"
    relay.lose_replies("stuck", silently=True)
    large = asyncio.create_task(
        {
            "write": lambda: store.run(COUNT, "a", b"", b"stuck" * BULK_BYTES),
            "read": lambda: store.read_large((key, "field")),
            "scan": lambda: store.command("HSCAN", key, 0),
            "script": lambda: store.run(
                Script("bulk", lambda: f"\n--! bulk\n{COUNT.source}"), "a", b"", b"stuck"
            ),
        }[kind]()
    )
    while not relay.lost:
        await asyncio.sleep(0.01)
    assert await store.run(COUNT, "a", b"", b"hold") == 1
    assert (large.done(), store.doubts) == (False, 0)
    large.cancel()


async def test_answers_are_bounded_for_a_tree_and_in_all_until_their_requests_end(monkeypatch):
    monkeypatch.setattr(large_answers, "REST_SECONDS", 0)
    answers, sent, admitted = LargeAnswers(), asyncio.Event(), []

    async def request(tag, seconds=60):
        await answers.admit(tag, TREE_BYTES_MAX // 2, seconds)
        admitted.append(tag)
        await sent.wait()

    requests = [asyncio.create_task(request(tag)) for tag in "a" * 200 + "bcdefghij"]
    with pytest.raises(GatewayError, match="bytes at once for a tree"):
        await asyncio.create_task(request("z", 0.01))
    assert admitted == [*"aabcdefghij"][: 2 * BYTES_MAX // TREE_BYTES_MAX]
    sent.set()
    await asyncio.gather(*requests)
    assert len(admitted) == len(requests)


async def test_a_tree_rests_after_a_large_answer_and_others_do_not(monkeypatch):
    monkeypatch.setattr(large_answers, "REST_SECONDS", 3_600)
    answers = LargeAnswers()
    for tag in "abcdefgh":
        await asyncio.create_task(answers.admit(tag, TREE_BYTES_MAX, 60))
    with pytest.raises(GatewayError, match="bytes at once for a tree"):
        await asyncio.create_task(answers.admit("a", 1, 0.01))


def test_large_content_comes_back_whole_and_not_through_a_script(start_node, gateway_on):
    node = start_node()
    key = gateway_on(node.url).admin.open("acme")
    content = {"notes": "naïve ☃ " * 200_000}
    etag = key.request("PUT", "/api/state/acme", content).headers["ETag"]
    result = key.post("/api/results", title="Notes", content=content, price="0")
    node("CONFIG", "RESETSTAT")
    # More than a tree's share in all, on one connection.
    for _ in range(5):
        state = key.request("GET", "/api/state/acme")
        assert (state.json(), state.headers["ETag"]) == (content, etag)
        assert key.get(f"/api/results/{result['id']}")["content"] == content
    assert node("INFO", "commandstats")["cmdstat_exec"]["calls"] == 10
