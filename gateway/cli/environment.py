"""Keeps credentials out of the environment of the programs that Farebox starts."""

from collections.abc import Collection, Mapping

# Keys to model providers, and switches that send an SDK to a provider without passing the gateway.
PROVIDER_VARIABLES = frozenset(
    {
        *(f"{name}_API_KEY" for name in ("OPENAI", "AZURE", "AZURE_OPENAI", "CODEX", "ANTHROPIC", "GEMINI")),
        *(f"{name}_API_KEY" for name in ("GOOGLE", "GROQ", "MISTRAL", "DEEPSEEK", "XAI", "OPENROUTER")),
        *(f"{name}_API_KEY" for name in ("COHERE", "CO", "TOGETHER", "FIREWORKS", "CEREBRAS", "PERPLEXITY")),
        *(f"CLAUDE_CODE_{name}" for name in ("OAUTH_TOKEN", "USE_BEDROCK", "USE_VERTEX", "USE_FOUNDRY")),
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_FOUNDRY_API_KEY",
        "AWS_BEARER_TOKEN_BEDROCK",
        "AZURE_OPENAI_AD_TOKEN",
        "GOOGLE_GENERATIVE_AI_API_KEY",
        "OPENAI_ADMIN_KEY",
    }
)
# How the keys of Farebox and of most providers begin, whatever variable a config has them in.
_KEY_PREFIXES = ("sk-", "fb-admin-", "gsk_", "xai-")
# A shorter value is a switch or a placeholder, and would be found inside unrelated variables.
_SECRET_CHARS_MIN = 16


def without_secrets(
    environ: Mapping[str, str], *, hide: Collection[str] = (), secrets: Collection[str] = ()
) -> dict[str, str]:
    """Leaves out every FAREBOX_ setting, every provider's key, and any other variable with a copy of one."""

    def is_secret(name: str, value: str) -> bool:
        looks_it = value.startswith(_KEY_PREFIXES) and len(value) >= _SECRET_CHARS_MIN
        ours = name.upper().startswith("FAREBOX_") and name.upper().endswith(("_TOKEN", "_KEY", "_SECRET"))
        return looks_it or ours or name in hide or name.upper() in PROVIDER_VARIABLES

    found = {name: value.strip() for name, value in environ.items() if is_secret(name, value.strip())}
    known = [*secrets, *(value for value in found.values() if len(value) >= _SECRET_CHARS_MIN)]
    return {
        name: value
        for name, value in environ.items()
        if name not in found
        and not name.upper().startswith("FAREBOX_")
        and not any(secret in value for secret in known)
    }


def sdk_variables(url: str, key: str) -> dict[str, str]:
    """What points the OpenAI and Anthropic SDKs at the gateway."""
    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": key,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": key,
    }
