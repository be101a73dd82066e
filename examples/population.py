"""Two look-up tools, which the model combines in one block.

codeact run --tools examples/population.py \
    "How many times larger is the capital of Japan than the capital of Norway?"
"""

from codeact_cli import tool

CAPITALS = {"Japan": "Tokyo", "Kenya": "Nairobi", "Norway": "Oslo"}
POPULATIONS = {"Tokyo": 14_000_000, "Nairobi": 4_400_000, "Oslo": 700_000}  # rounded


@tool
def capital_of(country: str) -> str:
    """The capital city of a country."""
    return CAPITALS[country]


@tool
def population_of(city: str) -> int:
    """How many people live in a city."""
    return POPULATIONS[city]
