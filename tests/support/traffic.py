"""Steady calls from threads, and the checks that follow a fault."""

import collections
import contextlib
import threading

from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import eventually, nanos


@contextlib.contextmanager
def calling(*keys):
    """Each key calls in a loop. Yields the count of each status by account, which grows as they do."""
    statuses, stop, errors = {key.path: collections.Counter() for key in keys}, threading.Event(), []

    def call(key):
        try:
            while not stop.wait(0.005):
                statuses[key.path][key.chat(max_tokens=50).status_code] += 1
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=call, args=[key]) for key in keys]
    for thread in threads:
        thread.start()
    try:
        yield statuses
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert errors == []


def more_succeed(statuses, calls=5):
    goals = {path: counts[200] + calls for path, counts in statuses.items()}
    eventually(lambda: all(statuses[path][200] >= goal for path, goal in goals.items()), 90)


def spent_when_settled(key):
    """The nanos that the key's account has spent, once it can be read and holds nothing."""

    def settled():
        response = key.request("GET", "/api/me")
        return response.status_code == 200 and nanos(response.json()["held"]["credits"]) == 0

    eventually(settled, 90)
    return nanos(key.account()["spent"]["credits"])


def assert_books_match(provider, *keys):
    assert sum(map(spent_when_settled, keys)) == provider.bill_nanos
    assert sum(key.account()["spent"]["calls"] for key in keys) == provider.calls
    assert keys[0].server.admin.get("/api/audit")["problems"] == []


def samples(server):
    response = server.http.get(server.url + "/metrics", headers={"Connection": "close"})
    return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]


def metric(server, name, **labels):
    return sum(it.value for it in samples(server) if it.name == name and labels.items() <= it.labels.items())
