"""What a worker needs to read its settings again, in this process or another."""

from dataclasses import dataclass
from pathlib import Path

from gateway.settings import Settings, load_settings

# These take a restart. A reload changes all the others.
FIXED_SETTINGS = (
    *("host", "port", "workers", "data_dir", "log_level", "redis_url", "redis_prefix", "redis_min_replicas"),
    *(
        "tiktoken",
        "provider_silence_seconds",
        "max_calls_in_flight",
        "max_waiting_calls",
        "max_buffered_bytes",
    ),
)


@dataclass(frozen=True)
class Launch:
    config: Path | None
    flags: dict[str, object]
    # As they were at the start, with the port, admin token and store that start-up chose.
    settings: Settings
    has_private_store: bool

    def reload(self) -> Settings:
        fresh = load_settings(self.config, **self.flags)
        kept = {name: getattr(self.settings, name) for name in FIXED_SETTINGS}
        return fresh.model_copy(update=kept | {"admin_token": fresh.admin_token or self.settings.admin_token})
