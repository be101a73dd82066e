"""The HTTP client for model servers."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import httpx2


def client(url: str, api_key: str | None, timeout: float | None) -> "httpx2.AsyncClient":
    import httpx2

    return httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
        timeout=httpx2.Timeout(timeout, connect=10),
        # A proxy cannot reach this machine's own servers.
        trust_env=httpx2.URL(url).host not in ("localhost", "127.0.0.1", "::1"),
        # Plain HTTP has no use for the certificate store, which is slow to load.
        verify=url.startswith("https:"),
    )


async def fetch_json(url: str, body: Any = None, api_key: str | None = None) -> Any:
    """The JSON that a quick request returns, or None if the server is not there to give any."""
    import httpx2

    try:
        async with client(url, api_key, timeout=10) as session:
            return (await session.request("POST" if body else "GET", url, json=body)).json()
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        return None
