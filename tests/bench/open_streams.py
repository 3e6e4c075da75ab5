"""The memory of one worker while many streams are open and flowing: python -m tests.bench.open_streams"""

import asyncio
import contextlib
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import aiohttp
import click
import uvloop
from aiohttp import web

from tests.support.provider import DONE, SSE, Provider, delta, event, usage
from tests.support.servers import Farebox, RedisServer, eventually
from tests.support.vocabulary import fill_tiktoken_cache

TARGET_MB = 400
EVENT_SECONDS = 0.5
EVENTS_WHILE_ALL_OPEN = 10
OPENING_AT_ONCE = 100
WORD = delta("word ")


class EndlessProvider(Provider):
    """Streams start to flow once all are open, so that a slow machine can open them at all."""

    def __init__(self, streams):
        self.is_ending, self._all_open = False, asyncio.Barrier(streams)
        super().__init__()

    async def _handle(self, request):
        await request.read()
        response, words = web.StreamResponse(headers=SSE), 0
        await response.prepare(request)
        while not self.is_ending:
            await response.write(WORD)
            words += 1
            if words == 1:
                await self._all_open.wait()
            await asyncio.sleep(EVENT_SECONDS)
        await response.write_eof(delta(finish="stop") + event(choices=[], usage=usage(10, words)) + DONE)
        return response


def resident_mb(process):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) * 1024 / 1e6


async def hold_open(server, provider, streams, prompt_bytes):
    """Returns the most memory seen while every stream was open, and how many streams then ended whole."""
    keys = [server.admin.open(f"acme/team-{number}", caps={"credits": "1000"}) for number in range(10)]
    body = {"model": "sim/m", "stream": True, "max_tokens": 4000}
    body["messages"] = [{"role": "user", "content": "word " * (prompt_bytes // 5)}]
    events, opening = [0] * streams, asyncio.Semaphore(OPENING_AT_ONCE)

    async def stream(session, index):
        async with opening:
            headers = keys[index % len(keys)].headers
            answer = await session.post(server.url + "/v1/chat/completions", json=body, headers=headers)
        assert answer.status == 200, await answer.text()
        tail = b""
        async for chunk in answer.content.iter_any():
            events[index] += chunk.count(b"word ")
            tail = (tail + chunk)[-len(DONE) :]
        assert provider.is_ending, "a stream ended early"
        return tail == DONE

    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=600)
    async with (
        aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
        asyncio.TaskGroup() as group,
    ):
        tasks = [group.create_task(stream(session, index)) for index in range(streams)]
        while not all(events):
            await asyncio.sleep(0.1)
        events[:], peak_mb = [0] * streams, 0
        while min(events) < EVENTS_WHILE_ALL_OPEN:
            peak_mb = max(peak_mb, resident_mb(server.process))
            await asyncio.sleep(0.5)
        provider.is_ending = True
    return peak_mb, sum(task.result() for task in tasks)


@click.command()
@click.option("--streams", default=2000, show_default=True)
@click.option("--prompt-bytes", default=8000, show_default=True)
def main(streams, prompt_bytes):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * streams + 1000, hard))
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        store = RedisServer(folder / "store", "--appendfsync", "no")
        stack.callback(store.kill)
        provider = stack.enter_context(contextlib.closing(EndlessProvider(streams)))
        env = {"FAREBOX_REDIS_URL": store.url, "TIKTOKEN_CACHE_DIR": fill_tiktoken_cache(folder / "tiktoken")}
        server = stack.enter_context(
            contextlib.closing(Farebox(folder / "gateway", provider.config(), **env))
        )
        eventually(lambda: server.logged("vocabulary_loaded"), 90)
        idle_mb = resident_mb(server.process)
        print(f"idle, with tiktoken's vocabularies loaded: {idle_mb:.0f} MB resident", flush=True)
        peak_mb, whole = uvloop.run(hold_open(server, provider, streams, prompt_bytes))
        charged = server.admin.account("acme")["spent"]["calls"]
    print(f"{streams:,} streams, {prompt_bytes:,}-byte prompts: {peak_mb:.0f} MB (target: {TARGET_MB})")
    print(f"each stream: {(peak_mb - idle_mb) * 1000 / streams:.0f} KB")
    print(f"{whole:,} ended whole, and {charged:,} were charged")
    sys.exit(not (peak_mb < TARGET_MB and whole == charged == streams))


if __name__ == "__main__":
    main()
