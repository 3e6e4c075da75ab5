"""python -m tests.bench.speed.against DIR: this checkout's speed beside another's."""

import argparse
import contextlib
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench.speed.contenders import CHAT, providers_config
from tests.bench.speed.load import (
    ANSWERS,
    GATEWAY_CORE,
    Work,
    on_core,
    processor_seconds,
    static_provider,
    wrk,
)
from tests.clients.recipes import PROJECT
from tests.support.servers import Farebox

WORKS = (
    Work("Small calls", 64),
    Work("400 KB prompts", 8, prompt_bytes=400_000),
    Work("Streams", 16, "events"),
    Work("One connection", 1),
    Work("A coding agent's calls", 8, "events", prompt_bytes=150_000, is_agent=True),
)


class Checkout:
    """Its gateway with the default settings, and an agent under three caps."""

    def __init__(self, source, folder, provider):
        config = providers_config({answer: f"{provider}/{answer}" for answer in ANSWERS})
        with on_core(GATEWAY_CORE):
            self.server = Farebox(folder, config, PYTHONPATH=source, PYTHONSAFEPATH=1)
        for path in ("acme", "acme/team", "acme/team/agent"):
            self.key = self.server.admin.open(path, caps={"credits": "9000000"})

    def rate(self, work, seconds):
        return wrk(self.server.folder, self.server.url + CHAT, [self.key.secret], work, seconds)[0]

    def thrift(self, work, seconds):
        """Calls for each second of the gateway's and its store's processor time."""
        before = processor_seconds(self.server.process.pid)
        calls = self.rate(work, seconds) * seconds
        return calls / (processor_seconds(self.server.process.pid) - before)


def in_turns(pair, work, seconds):
    return [each.rate(work, seconds) for each in pair]


def at_once(pair, work, seconds):
    """Whatever else slows the machine then slows both alike."""
    with ThreadPoolExecutor() as threads:
        return list(threads.map(lambda each: each.thrift(work, seconds), pair))


MEASURES = {"calls a second, in turns": in_turns, "calls a processor second, at once": at_once}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, metavar="DIR")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder = Path(scratch)
        provider, pair = stack.enter_context(static_provider(folder)), []
        for name, source in (("this", PROJECT), ("other", options.other.resolve())):
            pair.append(Checkout(source, folder / name, provider))
            stack.callback(pair[-1].server.close)
        print("This checkout over the other: the median of the rounds, with the least and the greatest.")
        for work in WORKS:
            for name, measure in MEASURES.items():
                # The first round only warms up.
                _, *rounds = (measure(pair, work, options.seconds) for _ in range(options.rounds + 1))
                ratios = [this / other for this, other in rounds]
                spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
                print(f"{work.title}, {name}: {statistics.median(ratios):.2f} ({spread})", flush=True)


if __name__ == "__main__":
    main()
