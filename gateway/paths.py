"""The data directory's layout, which the server writes and the command line reads."""

from dataclasses import dataclass
from pathlib import Path

import platformdirs


def default_data_dir() -> Path:
    return platformdirs.user_data_path("farebox")


@dataclass(frozen=True)
class DataDir:
    root: Path

    @property
    def admin_token(self) -> Path:
        return self.root / "admin-token"

    @property
    def url(self) -> Path:
        """Holds the address of the server that runs on this directory."""
        return self.root / "url"

    @property
    def lock(self) -> Path:
        return self.root / "serve.lock"

    @property
    def store(self) -> Path:
        return self.root / "store"

    @property
    def archive(self) -> Path:
        return self.root / "archive"

    @property
    def catalogue(self) -> Path:
        return self.root / "prices.json"
