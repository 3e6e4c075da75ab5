"""Finds the server that a command talks to, and turns its refusals into failures."""

import contextlib
import fcntl
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from gateway.cli.failures import Exit, Failure
from gateway.cli.output import hint_at_end
from gateway.cli.text import Json
from gateway.paths import DataDir, default_data_dir

if TYPE_CHECKING:
    import httpx2

    from gateway.client import Farebox

PAGE_ROWS = 1_000
# A restore is silent while the server writes it to the store.
STREAM_SILENCE_SECONDS = 3_600
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_EXIT_BY_STATUS = {
    400: Exit.BAD_INPUT,
    401: Exit.NOT_ALLOWED,
    402: Exit.NO_BUDGET,
    403: Exit.NOT_ALLOWED,
    404: Exit.NOT_FOUND,
    413: Exit.BAD_INPUT,
    502: Exit.UNAVAILABLE,
    503: Exit.UNAVAILABLE,
    504: Exit.UNAVAILABLE,
}
_LISTINGS = {"keys", "handoffs", "orders", "results"}


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _address(text: str) -> str:
    url = text.rstrip("/").removesuffix("/v1")
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username:
            return url
    raise Failure("FAREBOX_URL must be an address such as https://farebox.example.com", Exit.BAD_INPUT)


def _running_at(data: DataDir) -> str | None:
    """A killed server leaves its address behind, and anyone may have that port by now. Its lock tells."""
    try:
        url = data.url.read_text().strip()
        with data.lock.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return url or None
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise Failure(f"Can't read {error.filename}: {error.strerror}.", Exit.NOT_ALLOWED) from None
    return None


def _stored_token(data: DataDir) -> str:
    try:
        return data.admin_token.read_text("utf-8-sig").strip()
    except OSError as error:
        raise Failure(
            f"Can't read {data.admin_token}: {error.strerror}. Set FAREBOX_ADMIN_TOKEN to the token that "
            "the server was started with, or FAREBOX_API_KEY to a key.",
            Exit.NOT_ALLOWED,
        ) from None


def find_server(data_dir: Path | None) -> "Server":
    """`data_dir` is the flag's value. The directory's token goes to the directory's server alone."""
    data = DataDir(Path(data_dir or _variable("FAREBOX_DATA_DIR") or default_data_dir()).expanduser())
    named = _variable("FAREBOX_URL")
    url = _address(named) if named else _running_at(data)
    if url is None:
        raise Failure(
            f"No Farebox server is running on the data directory {data.root}. Start one with "
            "`farebox serve`, pass its --data-dir, or set FAREBOX_URL.",
            Exit.UNAVAILABLE,
        )
    if named and data_dir and url != _running_at(data):
        message = f"FAREBOX_URL is {url}, which is not the server of --data-dir {data.root}. Give only one."
        raise Failure(message, Exit.BAD_INPUT)
    for source in ("FAREBOX_API_KEY", "FAREBOX_ADMIN_TOKEN"):
        if secret := _variable(source):
            return Server(url, secret, source)
    if named and url != _running_at(data):
        message = f"Set FAREBOX_ADMIN_TOKEN, or FAREBOX_API_KEY, to a credential for {url}."
        raise Failure(message, Exit.NOT_ALLOWED)
    return Server(url, _stored_token(data), str(data.admin_token))


def route(*parts: str) -> str:
    """The path of an API route, from parts that a person typed."""
    for part in parts:
        if not all(segment.strip().strip(".") for segment in part.split("/")):
            raise Failure(f'"{part}" is not a name such as acme/research, or an id.', Exit.BAD_INPUT)
    return "/api/" + "/".join(quote(part.strip(), safe="/:@", errors="replace") for part in parts)


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _keep_from_proxies(url: str) -> None:
    """A proxy would be handed the local server's token, and has a loopback of its own."""
    host = urlsplit(url).hostname or ""
    if host in _LOOPBACK and any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        if not {host, "*"} & set(exempt.split(",")):
            os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), f"{exempt},{host}".lstrip(",")))


class Server:
    def __init__(self, url: str, secret: str, source: str) -> None:
        if not (secret and secret.isascii() and secret.isprintable()):
            raise Failure(f"{source} must hold the credential alone, on one line.", Exit.NOT_ALLOWED)
        self.url, self.secret, self._source = url, secret, source
        _keep_from_proxies(url)

    @functools.cached_property
    def _client(self) -> "Farebox":
        from gateway.client import Farebox

        return Farebox(self.url, self.secret)

    def request(self, method: str, path: str, **options: Any) -> Any:
        from gateway.client import FareboxError

        try:
            return self._client.request(method, path, **options)
        except FareboxError as error:
            raise self._failure(path, error.status, error.code, error.message) from None

    def get(self, path: str, /, **query: Any) -> Any:
        return self.request("GET", path, params=given(**query))

    def delete(self, path: str, /, **query: Any) -> Any:
        return self.request("DELETE", path, params=given(**query))

    def post(self, path: str, /, **body: Any) -> Any:
        return self.request("POST", path, json=given(**body))

    def patch(self, path: str, /, **body: Any) -> Any:
        return self.request("PATCH", path, json=body)

    def each(self, path: str, page_rows: int = PAGE_ROWS, /, **query: Any) -> Iterator[Json]:
        cursor = None
        while True:
            page = self.get(path, limit=min(page_rows, PAGE_ROWS), cursor=cursor, **query)
            yield from page["data"]
            if (cursor := page["next"]) is None:
                return

    def rows(self, path: str, limit: int, /, **query: Any) -> list[Json]:
        return first(self.each(path, limit + 1 if limit else PAGE_ROWS, **query), limit)

    @contextlib.contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator["httpx2.Response"]:
        """For bodies that are not JSON, or too large to hold."""
        import httpx2

        try:
            with (
                httpx2.Client(
                    headers={"Authorization": f"Bearer {self.secret}"},
                    timeout=httpx2.Timeout(STREAM_SILENCE_SECONDS, connect=10),
                ) as http,
                http.stream(method, self.url + path, **options) as response,
            ):
                if not response.is_success:
                    response.read()
                    try:
                        code, message = (response.json()["error"][name] for name in ("code", "message"))
                    except (ValueError, LookupError, TypeError):
                        code = "unexpected_answer"
                        message = f"{self.url} answered {response.status_code}, but not as Farebox does."
                    raise self._failure(path, response.status_code, code, message)
                yield response
        except httpx2.HTTPError as error:
            message = f"The connection to {self.url} failed ({error}). Look at the server's log."
            raise Failure(message, Exit.UNAVAILABLE) from None

    def _failure(self, path: str, status: int | None, code: str | None, message: str) -> Failure:
        noun = path.split("/")[2]
        if not status:
            return Failure(message, Exit.BAD_INPUT if str(code).startswith("invalid") else Exit.UNAVAILABLE)
        if code == "unexpected_answer":
            return Failure(message, Exit.UNAVAILABLE)
        message = message.replace("give `account`", "name one, as this command's --help shows")
        if status == 401:
            message += f"\nThe credential came from {self._source}."
        elif code == "forbidden" and self._source == "FAREBOX_API_KEY":
            message += "\nThe credential came from FAREBOX_API_KEY, which wins over the admin token."
        elif status == 404 and noun in _LISTINGS and "farebox " not in message:
            message += f" See them with: farebox {noun} list"
        return Failure(message, _EXIT_BY_STATUS.get(status, Exit.FAILED), code)


def first(rows: Iterator[Json], limit: int) -> list[Json]:
    """At most `limit` rows, or all for 0. It says so if there are more."""
    kept: list[Json] = []
    for row in rows:
        if limit and len(kept) == limit:
            hint_at_end(f"These are the first {limit:,}. For all of them, pass --limit 0.")
            break
        kept.append(row)
    return kept
