import pytest

from gateway.pricing.tokens import TokenCounter
from tests.support.vocabulary import fill_tiktoken_cache


@pytest.fixture(scope="session")
def counter(tmp_path_factory):
    loaded = TokenCounter()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", str(fill_tiktoken_cache(tmp_path_factory.mktemp("tiktoken"))))
        loaded.load()
    return loaded
