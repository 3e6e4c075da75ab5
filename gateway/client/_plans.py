"""Lets the client's logic be written once, without I/O, and be run with or without an event loop.

A plan is a generator. It yields what it needs done, and is sent the result or thrown the error.
"""

import asyncio
import inspect
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import httpx2

Result = TypeVar("Result")


@dataclass(frozen=True)
class Send:
    method: str
    url: httpx2.URL
    headers: httpx2.Headers
    content: bytes | None


@dataclass(frozen=True)
class Sleep:
    seconds: float


@dataclass(frozen=True)
class Invoke:
    """Calls the user's code."""

    function: Callable[[], Any]


Plan: TypeAlias = Generator[Send | Sleep | Invoke, Any, Result]


def _do(http: httpx2.Client, step: Send | Sleep | Invoke) -> Any:
    if isinstance(step, Send):
        return http.request(step.method, step.url, headers=step.headers, content=step.content)
    if isinstance(step, Sleep):
        time.sleep(step.seconds)
        return None
    return step.function()


async def _do_async(http: httpx2.AsyncClient, step: Send | Sleep | Invoke) -> Any:
    if isinstance(step, Send):
        return await http.request(step.method, step.url, headers=step.headers, content=step.content)
    result = asyncio.sleep(step.seconds) if isinstance(step, Sleep) else step.function()
    return await result if inspect.isawaitable(result) else result


def follow(http: httpx2.Client, plan: Plan[Result]) -> Result:
    resume: Callable[[Any], Send | Sleep | Invoke] = plan.send
    value: Any = None
    while True:
        try:
            step = resume(value)
        except StopIteration as end:
            result: Result = end.value
            return result
        try:
            resume, value = plan.send, _do(http, step)
        except Exception as error:
            resume, value = plan.throw, error


async def follow_async(http: httpx2.AsyncClient, plan: Plan[Result]) -> Result:
    resume: Callable[[Any], Send | Sleep | Invoke] = plan.send
    value: Any = None
    while True:
        try:
            step = resume(value)
        except StopIteration as end:
            result: Result = end.value
            return result
        try:
            resume, value = plan.send, await _do_async(http, step)
        except Exception as error:
            resume, value = plan.throw, error
