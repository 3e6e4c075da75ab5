import pytest

from tests.support.books import open_books


@pytest.fixture
async def books(redis_server, tmp_path):
    async with open_books(redis_server.url, tmp_path) as opened:
        yield opened
