"""A rolling restart under streaming load drops no call."""

import asyncio
import collections
import contextlib

import aiohttp
from aiohttp import web

from tests.support.traffic import assert_books_match

CLIENTS = 24
PROBE_SECONDS = 0.1
DELAY_SECONDS = 1.5


class Balancer:
    """Sends each request, once, to the next replica whose /readyz last answered 200."""

    def __init__(self, session, urls):
        self._session, self._urls = session, urls
        self.ready, self.served = set(urls), collections.Counter()

    async def probe(self, url):
        while True:
            await asyncio.sleep(PROBE_SECONDS)
            status = None
            with contextlib.suppress(aiohttp.ClientError):
                async with self._session.get(url + "/readyz") as answer:
                    status = answer.status
            (self.ready.add if status == 200 else self.ready.discard)(url)

    async def forward(self, request):
        body, ready = await request.read(), sorted(self.ready)
        url = ready[self.served.total() % len(ready)]
        self.served[url] += 1
        async with self._session.post(url + request.path, data=body, headers=request.headers) as answer:
            response = web.StreamResponse(status=answer.status)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response


async def until(check):
    async with asyncio.timeout(60):
        while not check():
            await asyncio.sleep(0.02)


async def test_no_call_is_dropped(start_farebox, provider):
    replicas = [
        start_farebox(provider.config(), FAREBOX_SHUTDOWN_DELAY_SECONDS=DELAY_SECONDS) for _ in range(3)
    ]
    key = replicas[0].admin.open("acme", caps={"credits": "100"})
    endings, stopping = collections.Counter(), False

    async def stream_on(session, url, tokens):
        body = {"model": "sim/m", "messages": [{"role": "user", "content": "go"}], "stream": True}
        body |= {"max_tokens": 100, "metadata": {"tokens": tokens, "pace": 0.1}}
        while not stopping:
            async with session.post(url + "/v1/chat/completions", json=body, headers=key.headers) as answer:
                text = await answer.text()
            endings[answer.status, text.count("word ") == tokens and text.endswith("[DONE]\n\n")] += 1

    async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as group:
        balancer = Balancer(session, [replica.url for replica in replicas])
        runner = web.ServerRunner(web.Server(balancer.forward))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        probes = [group.create_task(balancer.probe(replica.url)) for replica in replicas]
        # The longest streams outlast the delay, so only the grace period can save them.
        clients = [group.create_task(stream_on(session, url, 2 + 2 * index)) for index in range(CLIENTS)]
        await until(lambda: endings)
        for replica in replicas:
            assert await asyncio.to_thread(replica.stop) == 0
            await asyncio.to_thread(replica.start)
            goal = balancer.served[replica.url] + 2
            await until(lambda url=replica.url, goal=goal: balancer.served[url] >= goal)
        stopping = True
        await asyncio.wait(clients)
        for probe in probes:
            probe.cancel()
        await runner.cleanup()

    assert endings == {(200, True): provider.calls}
    assert all(replica.logged("stopping")[0]["requests_in_flight"] for replica in replicas)
    assert_books_match(provider, key)
