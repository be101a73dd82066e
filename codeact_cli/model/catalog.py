"""Prices and window sizes, from litellm's table but without the seconds it takes to import."""

import contextlib
import datetime
import hashlib
import importlib.util
import json
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

from codeact_cli.core import home
from codeact_cli.model.provider import Json, Tokens

_TABLE = "model_prices_and_context_window_backup.json"
_DAY = 24 * 3600
_ABOVE = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


class CatalogEntry(NamedTuple):
    row: Json  # empty if the model is not listed
    names_provider: bool  # whether what comes before the slash is a provider in the table


class Table:
    """All of it, for those who need many rows."""

    def __init__(self) -> None:
        self._rows: dict[str, Json] = json.loads(_table_file().read_bytes())

    def row_of(self, name: str) -> Json:
        prefix, _, bare = name.partition("/")
        unprefixed = self._at(bare.removeprefix("responses/"))
        is_theirs = unprefixed.get("litellm_provider", "").startswith(prefix)
        return self._at(name) or (unprefixed if is_theirs else {})

    def has_provider(self, provider: str) -> bool:
        return any(row.get("litellm_provider") == provider for row in self._rows.values())

    def models_of(self, provider: str) -> list[str]:
        """List those that chat and have not been retired."""
        today = datetime.date.today().isoformat()
        return sorted(
            {
                key.removeprefix(f"{provider}/")
                for key, row in self._rows.items()
                if row.get("litellm_provider") == provider
                and row.get("mode") in ("chat", "responses")
                and row.get("deprecation_date", today) >= today
                and row.get("max_input_tokens")
                and not key.startswith("ft:")  # These rows price the models that users tune.
            }
        )

    def _at(self, key: str) -> Json:
        row = self._rows.get(key, {})
        return self._rows.get(row["alias_of"], {}) if "alias_of" in row else row


def look_up(name: str) -> CatalogEntry:
    """The table has several megabytes, so what it says of each name is cached."""
    table = _table_file()
    version = (name, str(table), table.stat().st_mtime_ns, table.stat().st_size)
    cached = f"models/{hashlib.sha256(ascii(version).encode()).hexdigest()[:24]}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        return CatalogEntry(*json.loads((home.cache_folder() / cached).read_bytes()))
    whole = Table()
    entry = CatalogEntry(whole.row_of(name), whole.has_provider(name.partition("/")[0]))
    with contextlib.suppress(OSError):  # which only costs time
        home.write_cached(cached, json.dumps(entry))
    return entry


def of_maker(model: str) -> Json:
    """Return the row of a closed model that a gateway serves. An open one may be run in any way."""
    name = model.rpartition("/")[2].partition(":")[0].lower()
    if name.startswith("claude-"):
        return look_up(f"anthropic/{name.replace('.', '-')}").row
    maker = {"gpt": "openai", "gemini": "gemini"}.get(name.partition("-")[0])
    return look_up(f"{maker}/{name}").row if maker and "oss" not in name else {}


def recall(key: str) -> Json:
    """Return what a provider has said of a model within the last day."""
    path = home.cache_folder() / _described(key)
    with contextlib.suppress(OSError, ValueError, TypeError):
        if time.time() - path.stat().st_mtime < _DAY:
            return dict(json.loads(path.read_bytes()))
    return {}


def remember(key: str, row: Json) -> None:
    with contextlib.suppress(OSError):
        home.write_cached(_described(key), json.dumps(row))


def _described(key: str) -> str:
    return f"models/described-{hashlib.sha256(ascii(key).encode()).hexdigest()[:24]}.json"


def _table_file() -> Path:
    spec = importlib.util.find_spec("litellm")
    assert spec
    assert spec.origin
    return Path(spec.origin).with_name(_TABLE)


def price(row: Json, tokens: Tokens, when: datetime.datetime | None = None) -> float | None:
    """The cost of one call in dollars."""
    if tokens.cost:
        return tokens.cost
    rates = _rates(row, tokens, when or datetime.datetime.now(datetime.UTC))
    full: float = rates.get("input_cost_per_token", 0)
    if not full:
        return None
    return float(
        (tokens.input - tokens.cache_read - tokens.cache_written) * full
        + tokens.cache_read * rates.get("cache_read_input_token_cost", full)
        + tokens.cache_written * (rates.get("cache_creation_input_token_cost") or full)
        + tokens.output * rates.get("output_cost_per_token", 0)
    )


def _rates(row: Json, tokens: Tokens, when: datetime.datetime) -> Json:
    """They depend on the tier of service, on the length of the prompt, and on the hour."""
    rates = {**row, **_ending_in(row, f"_{tokens.tier}")}
    for tier in row.get("tiered_pricing", []):
        if tokens.input >= tier.get("range", [0])[0]:
            rates.update(tier)
    for above in sorted(filter(None, map(_ABOVE.fullmatch, row)), key=lambda match: int(match[2])):
        if tokens.input > 1000 * int(above[2]):
            rates.update(_ending_in(rates, above[1]))
    off_peak = row.get("off_peak_pricing", {})
    if any(_covers(window, when) for window in off_peak.get("windows", [off_peak])):
        rates.update(off_peak)
    return rates


def _ending_in(rates: Json, suffix: str) -> Json:
    return {key.removesuffix(suffix): rate for key, rate in rates.items() if key.endswith(suffix)}


def _covers(window: dict[str, Any], when: datetime.datetime) -> bool:
    if when.isoweekday() not in window.get("weekdays", range(1, 8)):
        return False
    hours, now = window.get("hours_utc", []), f"{when:%H:%M}"
    spans = (span.split("-") for span in ([hours] if isinstance(hours, str) else hours))
    return any(
        start <= now < end if start < end else now >= start or now < end for start, end in spans
    )
