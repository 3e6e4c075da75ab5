"""Telling the tools that a client runs from those that a provider runs, which are open-ended."""

import re
from typing import Any

from gateway.dialects.demand import USES_MAX, Demand
from gateway.dialects.request import Json, invalid, refuse_other_case, too_deep, typed, whole
from gateway.errors import GatewayError, quoted

TOOLS_MAX = 20_000
_NAMESPACE_DEPTH_MAX = 8
_TOOL_FIELDS = frozenset({"type", "tools"})
_VERSION = re.compile(r"(_preview)?(_\d{8}|_\d{4}_\d\d_\d\d)?$")
_NOT_IN_A_NAME = re.compile(r"[^a-z0-9_]")

# Tools that the provider defines and the client runs, with the most that each adds to the prompt.
_CLIENT_TOOL_TOKENS = {
    "bash": 500,
    "text_editor": 1_000,
    "memory": 1_500,
    "apply_patch": 2_000,
    "local_shell": 2_000,
    "shell": 2_000,
    "tool_search": 1_000,
    "wait": 1_000,
    "video_read": 2_000,
    "computer": 5_000,
    "computer_use": 5_000,
    "computer_toolset": 6_000,
    "browser_toolset": 8_000,
}
# Providers' names for the same thing. Any other type is a feature under its own name.
_FEATURES = {
    "browser_search": "web_search",
    "google_search": "web_search",
    "x_search": "web_search",
    "code_interpreter": "code_execution",
    "shell": "code_execution",
    "programmatic_tool_calling": "code_execution",
    "mcp_toolset": "mcp",
    "tool_search_tool_bm25": "tool_search",
    "tool_search_tool_regex": "tool_search",
}


def bound_tools(demand: Demand, tools: list[Any], depth: int = 0) -> None:
    if len(tools) > TOOLS_MAX:
        raise invalid("tools", f"has over {TOOLS_MAX:,} entries")
    if depth > _NAMESPACE_DEPTH_MAX:
        raise too_deep(_NAMESPACE_DEPTH_MAX)
    demand.has_tools = True
    for tool in tools:
        if type(tool) is not dict:
            raise invalid("tools", "must hold objects")
        refuse_other_case(tool, _TOOL_FIELDS)
        if "cache_control" in tool:
            note_cache_control(demand, tool)
        kind = typed(tool, "type", str)
        if kind == "namespace":
            bound_tools(demand, typed(tool, "tools", list) or [], depth + 1)
        elif kind is None and "name" not in tool and "function" not in tool:
            # Gemini's own tools are written {"google_search": {}}.
            _hosted(demand, tool, next(iter(tool), "unknown"))
        elif kind not in (None, "function", "custom"):
            name = _VERSION.sub("", kind[:80], count=1)
            if _runs_at_the_client(name, tool):
                demand.added_tokens += _CLIENT_TOOL_TOKENS[name]
            else:
                _hosted(demand, tool, name.removeprefix("openrouter:"))


def note_cache_control(demand: Demand, holder: Json) -> None:
    control = holder["cache_control"]
    if type(control) is dict and control.get("ttl") not in (None, "5m"):
        demand.cache_write = "cache_write_1h"
    elif control is not None and demand.cache_write == "input":
        demand.cache_write = "cache_write"


def note_cache_lifetime(demand: Demand, options: Any) -> None:
    """OpenAI's longer lifetime is priced as a class of its own, which the catalogue doesn't list."""
    route = demand.route
    if type(options) is not dict or options.get("ttl") in (None, "30m"):
        return
    demand.cache_write = "cache_write_1h"
    if route.provider.kind in ("openai", "azure") and not route.card.prices_long_cache:
        raise GatewayError(
            "unpriced_model",
            f"{quoted(route.name)} has no price for cache writes with the ttl {quoted(options['ttl'])}. "
            f'Leave the ttl out, or set cache_write_1h under [prices."{route.name}"] in the config.',
        )


def _runs_at_the_client(name: str, tool: Json) -> bool:
    if name in ("tool_search", "video_read"):
        return tool.get("execution") == "client"
    if name == "shell":
        return (typed(tool, "environment", dict) or {"type": "local"}).get("type") == "local"
    return name in _CLIENT_TOOL_TOKENS


def _hosted(demand: Demand, tool: Json, name: str) -> None:
    feature = _FEATURES.get(name) or _NOT_IN_A_NAME.sub("_", name[:64].lower()) or "unknown"
    # OpenRouter keeps a tool's settings one level down.
    settings = tool["parameters"] if type(tool.get("parameters")) is dict else tool
    uses = whole(settings, "max_uses", 0, USES_MAX) or None
    demand.use(feature, uses)
    if feature == "advisor":
        if settings.get("model") is not None:
            demand.name_model(settings["model"])
        limit = whole(settings, "max_tokens", 0, 10_000_000) or 0
        demand.added_output_tokens += limit * (uses or demand.route.allowance(feature).uses)
