"""An MCP server with 10,000 made-up orders. They pass through the sandbox, never the context.

codeact run --mcp-config examples/orders.json "Flag every unpaid order of over 990. How many?"
"""

from mcp.server.mcpserver import MCPServer

server = MCPServer("orders")
flagged: set[int] = set()


@server.tool()
def list_orders() -> list[dict[str, int | bool]]:
    """Every order, with its id, its amount and whether it is paid."""
    return [{"id": n, "amount": n * 37 % 1000, "paid": n % 3 != 0} for n in range(10_000)]


@server.tool()
def flag_orders(ids: list[int]) -> int:
    """Flag orders for review. Returns how many are now flagged."""
    flagged.update(ids)
    return len(flagged)


if __name__ == "__main__":
    server.run()
