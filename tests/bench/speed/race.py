"""A tight budget: 128 clients race for 100,000 tokens, and the provider's own bill is the judge."""

import asyncio
import random

import aiohttp

BUDGET_TOKENS = 100_000
CLIENTS = 128
ATTEMPTS_MAX = 2_000


async def race(url, key):
    async def client(session, seed):
        chance = random.Random(seed)
        for _ in range(ATTEMPTS_MAX):
            body = {
                "model": "race",
                "messages": [{"role": "user", "content": "Say hello."}],
                "stream": chance.random() < 0.5,
                # The provider generates this many tokens, within the limit that it is sent.
                "metadata": {"tokens": int(chance.lognormvariate(4.5, 1)) + 1, "seconds": 0.01},
                **chance.choice([{}, {"max_tokens": 256}, {"max_tokens": 4_096}]),
            }
            async with session.post(url, json=body) as response:
                text = await response.text()
            if "budget_busy" in text:
                await asyncio.sleep(0.05)
            elif response.status != 200:
                assert "budget_exceeded" in text, text
                return
        raise AssertionError("the budget never ran out")

    headers = {"Authorization": f"Bearer {key}"}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:
        await asyncio.gather(*(client(session, seed) for seed in range(CLIENTS)))
