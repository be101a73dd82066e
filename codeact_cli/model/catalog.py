"""Prices and window sizes, from litellm's table but without the seconds it takes to import."""

import importlib.util
import json
import re
from pathlib import Path
from typing import Any

Row = dict[str, Any]
_TABLE = "model_prices_and_context_window_backup.json"
_ABOVE = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


def _table() -> bytes:
    spec = importlib.util.find_spec("litellm")
    assert spec
    assert spec.origin
    return Path(spec.origin).with_name(_TABLE).read_bytes()


def look_up(name: str) -> Row:
    """The model's row, or an empty one. Only that row is parsed, of several megabytes."""
    table = _table()
    provider, _, bare = name.partition("/")
    for key in filter(None, (name, bare)):
        if (start := table.find(f"\n    {json.dumps(key)}: {{".encode())) >= 0:
            start = table.index(b": {", start) + 2
            row: Row = json.loads(table[start : table.index(b"\n    }", start) + 6])
            if key == name or row.get("litellm_provider", "").startswith(provider):
                return row
    return {}


def is_provider(prefix: str) -> bool:
    return f'"litellm_provider": {json.dumps(prefix)}'.encode() in _table()


def price(row: Row, usage: dict[str, Any]) -> float | None:
    """The cost of one call in dollars, given its usage in OpenAI's format."""
    if isinstance(reported := usage.get("cost"), int | float) and reported > 0:
        return reported
    prompt = usage["prompt_tokens"]  # includes the tokens read from the cache and written to it
    rates = _rates(row, prompt)
    full: float = rates.get("input_cost_per_token", 0)
    if not full:
        return None
    read = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    return float(
        (prompt - read - written) * full
        + read * rates.get("cache_read_input_token_cost", full)
        + written * rates.get("cache_creation_input_token_cost", full)
        + usage["completion_tokens"] * rates.get("output_cost_per_token", 0)
    )


def _rates(row: Row, prompt_tokens: int) -> Row:
    """Long prompts cost more, which the table says in two ways."""
    rates = dict(row)
    for tier in row.get("tiered_pricing", []):
        if prompt_tokens >= tier.get("range", [0])[0]:
            rates.update(tier)
    for above in sorted(filter(None, map(_ABOVE.fullmatch, row)), key=lambda match: int(match[2])):
        if prompt_tokens > 1000 * int(above[2]):
            rates.update({k.removesuffix(above[1]): row[k] for k in row if k.endswith(above[1])})
    return rates
