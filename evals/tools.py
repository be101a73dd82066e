"""The tools for composed.jsonl: look-ups in a made-up parts business."""

from typing import NamedTuple, TypeVar

from codeact_cli import tool


class _Part(NamedTuple):
    price: int
    supplier: str


class _Order(NamedTuple):
    part: str
    quantity: int


_PARTS = {
    "bolt": _Part(3, "Ironvale"),
    "gear": _Part(17, "Cogmere"),
    "valve": _Part(42, "Flowden"),
    "pump": _Part(135, "Flowden"),
    "spring": _Part(6, "Ironvale"),
    "bearing": _Part(23, "Rollwick"),
}
_DELIVERY_DAYS = {"Ironvale": 4, "Cogmere": 11, "Flowden": 19, "Rollwick": 26}
_STOCK = {
    "north": {"bolt": 340, "gear": 28, "valve": 9, "spring": 75},
    "south": {"bolt": 115, "gear": 64, "pump": 7, "bearing": 31},
    "east": {"gear": 12, "valve": 37, "pump": 2, "spring": 190, "bearing": 58},
}
_ORDERS = {
    101: _Order("gear", 14),
    102: _Order("pump", 3),
    103: _Order("bolt", 250),
    104: _Order("bearing", 45),
    105: _Order("valve", 8),
    106: _Order("gear", 33),
}

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def _find(table: dict[_Key, _Value], kind: str, key: _Key) -> _Value:
    if key not in table:
        raise ValueError(f"There is no {kind} {key!r}. Choose from {list(table)}.")
    return table[key]


@tool
def list_parts() -> list[str]:
    """Return the names of all parts."""
    return list(_PARTS)


@tool
def price(part: str) -> int:
    """Return the price of one unit of a part, in dollars."""
    return _find(_PARTS, "part", part).price


@tool
def supplier(part: str) -> str:
    """Return the name of the supplier of a part."""
    return _find(_PARTS, "part", part).supplier


@tool
def delivery_days(supplier_name: str) -> int:
    """Return how many days a supplier takes to deliver."""
    return _find(_DELIVERY_DAYS, "supplier", supplier_name)


@tool
def stock(warehouse: str, part: str) -> int:
    """Return the units of a part in a warehouse: "north", "south" or "east"."""
    _find(_PARTS, "part", part)
    return _find(_STOCK, "warehouse", warehouse).get(part, 0)


@tool
def order_part(order_id: int) -> str:
    """Return the name of the part that an order is for."""
    return _find(_ORDERS, "order", order_id).part


@tool
def order_quantity(order_id: int) -> int:
    """Return how many units an order is for."""
    return _find(_ORDERS, "order", order_id).quantity
