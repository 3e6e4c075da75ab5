"""What the server's tests share."""

import asyncio
import concurrent.futures
import threading

import pytest


class HeldCalls:
    """Calls that stay at the provider until `release`."""

    def __init__(self, provider, threads):
        self._provider, self._threads, self._gate = provider, threads, threading.Event()

    def start(self, key, **fields):
        """Returns the future answer, once the call has reached the provider."""
        arrived = threading.Event()

        async def wait_then_answer(request, seen):
            arrived.set()
            while not self._gate.is_set():
                await asyncio.sleep(0.01)
            return await self._provider.honest(request, seen)

        self._provider.script(wait_then_answer)
        answer = self._threads.submit(key.chat, max_tokens=50, **fields)
        assert arrived.wait(60)
        return answer

    def release(self):
        self._gate.set()


@pytest.fixture
def held(provider):
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        calls = HeldCalls(provider, threads)
        yield calls
        calls.release()
