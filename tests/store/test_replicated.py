"""Sentinel and Cluster, with logins and TLS: failovers, moving slots, and waiting for replicas."""

import itertools
import signal

from redis.crc import key_slot

from gateway.names import tag_of
from tests.support.servers import eventually
from tests.support.stores import Cluster, Watched
from tests.support.traffic import assert_books_match, calling, metric, more_succeed


def slot_of(root):
    return key_slot(tag_of(root).encode())


def roots_on(cluster, node):
    names = (f"tree{number}" for number in itertools.count())
    return (name for name in names if cluster.owner(slot_of(name)) is node)


def test_sentinel_failovers_lose_nothing(tmp_path, stack, tls, gateway_on, provider):
    watched = Watched(tmp_path, stack, tls)
    key = gateway_on(watched.url, FAREBOX_REDIS_MIN_REPLICAS=1).admin.open("acme", caps={"credits": "100"})
    with calling(key, key, key) as statuses:
        more_succeed(statuses)
        watched.kill_primary().start()
        watched.heal()
        more_succeed(statuses)
        watched.switch()
        watched.heal()
        more_succeed(statuses)
    assert statuses["acme"].keys() <= {200, 503}
    assert_books_match(provider, key)


def test_without_waiting_for_replicas_the_promoted_one_serves_alone(tmp_path, stack, gateway_on, provider):
    watched = Watched(tmp_path, stack)
    key = gateway_on(watched.url).admin.open("acme", caps={"calls": 2})
    assert key.chat().status_code == 200
    primary, replica = watched.roles()
    offset = primary("INFO")["master_repl_offset"]
    eventually(lambda: replica("INFO")["master_repl_offset"] >= offset)
    watched.kill_primary()
    assert [key.chat().status_code for _ in range(2)] == [200, 402]
    assert_books_match(provider, key)


def test_no_call_goes_out_on_a_hold_that_the_replica_lacks(start_node, gateway_on, provider):
    primary = start_node()
    replica = start_node(f"replicaof 127.0.0.1 {primary.port}")
    eventually(lambda: replica.is_replica_of(primary))
    key = gateway_on(primary.url, FAREBOX_REDIS_MIN_REPLICAS=1).admin.open("acme", caps={"credits": "1"})
    assert key.chat().status_code == 200
    replica.process.send_signal(signal.SIGSTOP)
    assert key.chat().status_code == 503
    assert provider.calls == 1
    replica.process.send_signal(signal.SIGCONT)
    eventually(lambda: metric(key.server, "farebox_pending_settlements") == 0)
    assert_books_match(provider, key)

    replica.kill()
    eventually(lambda: key.server.http.get(key.server.url + "/readyz").status_code == 503)
    assert "nothing was sent or changed" in key.chat().json()["error"]["message"]
    assert metric(key.server, "farebox_pending_settlements") == 0


def test_a_cluster_through_a_moving_slot_and_a_failover(tmp_path, stack, tls, gateway_on, provider):
    cluster = Cluster(tmp_path, stack, tls, replicated=True)
    admin = gateway_on(cluster.url, FAREBOX_REDIS_MIN_REPLICAS=1).admin
    first, second, third = cluster.primaries
    moving, neighbour = itertools.islice(roots_on(cluster, second), 2)
    roots = [moving, neighbour, next(roots_on(cluster, first)), next(roots_on(cluster, third))]
    keys = [admin.open(root, caps={"credits": "100"}) for root in roots]
    assert {row["path"] for row in admin.get("/api/accounts")["data"]} == set(roots)
    with calling(*keys) as statuses:
        more_succeed(statuses)
        for step, _ in enumerate(cluster.migrate(slot_of(moving), third)):
            if step == 1:
                # Half a tree is on each node. It is refused, and the trees beside it are not.
                eventually(lambda: statuses[moving][503])
                more_succeed({neighbour: statuses[neighbour]}, 20)
        more_succeed(statuses)
        assert statuses[neighbour].keys() == {200}

        # The node in the URL dies, and comes back as the replica of its successor.
        first.kill()
        eventually(lambda: cluster.replicas[0]("INFO")["role"] == "master", 90)
        first.start()
        more_succeed(statuses)
    assert all(counts.keys() <= {200, 503} for counts in statuses.values())
    assert_books_match(provider, *keys)
    assert admin.server.logged("bug") + admin.server.logged("background_work_failed") == []
