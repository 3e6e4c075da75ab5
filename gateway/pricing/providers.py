"""A configured provider: its address, its key and its habits."""

import ssl
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from gateway.errors import quoted
from gateway.names import SECRET_PREFIX
from gateway.pricing.catalogue import Catalogue
from gateway.pricing.config import ProviderConfig
from gateway.pricing.kinds import KINDS, kind_of


def providers_from_environment(environ: Mapping[str, str]) -> dict[str, ProviderConfig]:
    """A provider for each usual key variable.

    Users point `*_BASE_URL` at Farebox and put Farebox keys in these same variables, so both are ignored.
    """
    found = {}
    for name, kind in KINDS.items():
        key = environ.get(kind.key_variable or "", "").strip()
        if kind.base_url and key and not key.startswith(SECRET_PREFIX):
            found[name] = ProviderConfig.model_validate({"kind": name, "api_key_env": kind.key_variable})
    return found


class Provider:
    def __init__(
        self, name: str, config: ProviderConfig, catalogue: Catalogue, environ: Mapping[str, str]
    ) -> None:
        self.name = name
        self.config = config
        self.kind: str = config.kind
        self.habits = kind_of(config)
        self.on_disconnect: str = config.on_disconnect
        self.base_url = config.base_url or self.habits.base_url
        try:
            self.trust = (
                ssl.create_default_context(cafile=config.ca_file.expanduser()) if config.ca_file else None
            )
        except OSError as error:
            fault = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise ValueError(f"providers.{name}.ca_file: {config.ca_file} can't be used: {fault}") from None
        self.secret = self._read_secret(environ)
        header = self.habits.key_header
        value = f"Bearer {self.secret}" if header == "Authorization" else self.secret
        self.headers: Mapping[str, str] = {header: value} if self.secret and value else {}
        self.catalogue_id = config.catalogue or self.habits.catalogue
        if config.catalogue and not catalogue.has_provider(config.catalogue):
            raise ValueError(f"providers.{name}.catalogue: the catalogue has no {quoted(config.catalogue)}")
        if self.kind == "compatible" and not self.catalogue_id:
            self.catalogue_id = catalogue.provider_at(self.base_url)

    def __repr__(self) -> str:
        return f"Provider({self.name!r}, kind={self.kind!r})"

    def url(self, path: str, model: str = "") -> str:
        base, version = self.base_url, self.config.api_version
        if self.kind != "azure":
            return base + path
        if not urlsplit(base).path:
            base += "/openai"
        if base.endswith("/openai") and not version:
            base += "/v1"
        elif base.endswith("/openai") and not path.startswith("/responses"):
            base += f"/deployments/{quote(model, safe='')}"
        return f"{base}{path}?api-version={quote(version)}" if version else base + path

    def _read_secret(self, environ: Mapping[str, str]) -> str | None:
        config = self.config
        # The usual variable's key goes only to the usual address.
        usual = self.habits.key_variable if self.base_url == self.habits.base_url else None
        if config.api_key_file:
            where = f"providers.{self.name}.api_key_file: {config.api_key_file}"
            try:
                secret = config.api_key_file.expanduser().read_text("utf-8-sig").strip()
            except (OSError, UnicodeError) as error:
                reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
                raise ValueError(f"{where} can't be read: {reason}") from None
        elif variable := config.api_key_env or usual:
            where = f"providers.{self.name}.api_key_env: the variable {variable}"
            secret = environ.get(variable, "").strip()
        else:
            return None
        if not secret:
            raise ValueError(f"{where} is not set or is empty")
        if not (secret.isascii() and secret.isprintable()):
            raise ValueError(f"{where} must hold the key alone, on one line")
        return secret
