"""The system under test, on the settings that docs/deployment.md calls safe, and its faults."""

import contextlib
import time

from tests.chaos.provider import BillingProvider
from tests.support.relay import Relay
from tests.support.servers import Farebox, eventually
from tests.support.stores import Watched

REPLICAS = 3
SETTINGS = {
    # Short, so that the holds of a killed replica end soon, and a failover outlasts live calls' leases.
    "FAREBOX_HOLD_LEASE_SECONDS": 2,
    "FAREBOX_BUSY_WAIT_SECONDS": 0.5,
    "FAREBOX_JOURNAL_KEEP_ENTRIES": 500,
    "FAREBOX_LOG_LEVEL": "warning",
}


class World:
    def __init__(self, folder, stack, min_replicas):
        def kept(thing):
            return stack.enter_context(contextlib.closing(thing))

        self.store, self.provider = Watched(folder, stack), kept(BillingProvider())
        # Gateways reach each node through a relay, because the sentinel seems to name the relay's port.
        self.relays = [kept(Relay(node.port)) for node in self.store.nodes]
        ports = {
            b"\n%d\r" % node.port: b"\n%d\r" % relay.port
            for node, relay in zip(self.store.nodes, self.relays, strict=True)
        }
        sentinel = kept(Relay(self.store.sentinel.port, ports))
        env = SETTINGS | {
            "FAREBOX_REDIS_URL": f"redis+sentinel://127.0.0.1:{sentinel.port}/{Watched.NAME}",
            "FAREBOX_REDIS_MIN_REPLICAS": min_replicas,
            "FAREBOX_ARCHIVE_DIR": folder / "archive",
        }
        self.gateways = [
            kept(Farebox(folder / f"gateway-{index}", self.provider.config(), **env))
            for index in range(REPLICAS)
        ]


def kill_gateway(world, random):
    """One that starts while the store is away exits, and is started again as its supervisor would."""
    gateway = random.choice(world.gateways)
    gateway.kill()

    def is_started():
        try:
            gateway.start()
        except AssertionError:
            if not gateway.log_text.splitlines()[-1].startswith("Error: Can't use the store"):
                raise
            return False
        return True

    eventually(is_started, 300)


def break_streams(world, random):
    world.provider.to_break = random.randint(5, 50)
    eventually(lambda: world.provider.to_break <= 0, 300)


def restart_primary(world, random):
    """It is back before its replica can be promoted, so the replica copies whatever it kept."""
    primary = world.store.roles()[0]
    primary.kill()
    primary.start()


def restart_replica(world, random):
    replica = world.store.roles()[1]
    replica.kill()
    time.sleep(random.uniform(0, 0.5))
    replica.start()


def restart_both(world, random):
    for node in world.store.nodes:
        node.kill()
    for node in random.sample(world.store.nodes, 2):
        node.start()


def fail_over(world, random):
    """The old primary comes back believing that it still is one."""
    world.store.kill_primary().start()


def switch_over(world, random):
    """The gateways stay connected to the old primary, which goes on taking writes."""
    world.store.switch()


def drop_replies(world, random):
    # A few are retried unnoticed. Many outlast the retries, and their holds are released by id.
    count = random.choice([3, 10, 100, 300])
    for relay in world.relays:
        relay.lose_replies("EVALSHA", count)
    eventually(lambda: min(relay.to_lose for relay in world.relays) <= 0, 300)
    for relay in world.relays:
        relay.to_lose = 0


def flush_scripts(world, random):
    for node in world.store.nodes:
        node("SCRIPT", "FLUSH")


# The two kinds overlap. The store is made whole between its own faults, as the docs require.
STORE_FAULTS = [
    fail_over,
    drop_replies,
    restart_primary,
    flush_scripts,
    switch_over,
    restart_replica,
    restart_both,
]
OTHER_FAULTS = [kill_gateway, break_streams]


def deal(kinds, count, random):
    """Each kind as often as the others, in a seeded order."""
    faults = [kinds[index % len(kinds)] for index in range(count)]
    random.shuffle(faults)
    return faults
