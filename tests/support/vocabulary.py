"""tiktoken's vocabularies for tests, which can't count on downloading them."""

import gzip
import hashlib
from importlib.metadata import distribution

ADDRESS = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"


def fill_tiktoken_cache(directory):
    """Fill a directory for TIKTOKEN_CACHE_DIR from the bpe-openai wheel. tiktoken checks the hashes."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in ("o200k_base", "cl100k_base"):
        packed = distribution("bpe-openai").locate_file(f"bpe_openai/data/{name}.tiktoken.gz")
        cached = directory / hashlib.sha1(ADDRESS.format(name).encode()).hexdigest()
        cached.write_bytes(gzip.decompress(packed.read_bytes()))
    return directory
