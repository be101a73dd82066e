"""`--web`: searching, and reading pages, from the host."""

from collections.abc import Collection
from typing import Any
from urllib.parse import urljoin

import httpx2

from codeact_cli.agent.tool import Tool
from codeact_cli.config.hosts import HostRule, canonical
from codeact_cli.config.sections import ToolsConfig
from codeact_cli.core.threads import in_thread
from codeact_cli.network.dialling import proxy_for, resolve
from codeact_cli.network.policy import may_connect

MAX_PAGE = 10 * 1024**2
_RESULTS = 10
_REDIRECTS = 10
_CLUTTER = ["script", "style", "noscript", "template", "svg", "nav", "footer", "aside", "iframe"]


def web_tools(config: ToolsConfig) -> list[Tool]:
    rules = {HostRule("*"), *config.allow_host}
    return [
        Tool.of_text(
            "web_search",
            "query",
            "Search the web. Returns a list of dicts with title, url and snippet.",
            lambda query: _search(query, config.searxng),
        ),
        Tool.of_text(
            "fetch_page", "url", "Return a web page as Markdown.", lambda url: fetch(url, rules)
        ),
    ]


async def _search(query: str, searxng: str | None) -> list[dict[str, str]]:
    if not searxng:
        found = await in_thread(_ask_ddgs, query)
        return [{"title": r["title"], "url": r["href"], "snippet": r["body"]} for r in found]
    async with httpx2.AsyncClient(timeout=30) as client:
        address = f"{searxng.rstrip('/').removesuffix('/search')}/search"
        response = await client.get(address, params={"q": query, "format": "json"})
    if not response.is_success:
        raise ConnectionError(
            f"SearXNG answered {response.status_code}. Is its json format enabled?"
        )
    return [
        {"title": r.get("title", ""), "url": r["url"], "snippet": r.get("content", "")}
        for r in response.json()["results"][:_RESULTS]
    ]


def _ask_ddgs(query: str) -> list[dict[str, Any]]:
    from ddgs import DDGS

    return DDGS(timeout=10).text(query, max_results=_RESULTS)


async def fetch(address: str, rules: Collection[HostRule]) -> str:
    for _ in range(_REDIRECTS):
        response, body = await _get(httpx2.URL(address), rules)
        if not response.has_redirect_location:
            break
        address = urljoin(address, response.headers["location"])
    if not response.is_success:
        raise ConnectionError(f"{address} answered {response.status_code}")
    kind = response.headers.get("content-type", "text/html")
    if "html" in kind:
        return await in_thread(_as_markdown, body, response.charset_encoding, address)
    if not any(word in kind for word in ("text", "json", "xml")):
        raise ValueError(f"{address} is {kind}, not a page")
    return body.decode(response.encoding or "utf-8", "replace")


async def _get(url: httpx2.URL, rules: Collection[HostRule]) -> tuple[httpx2.Response, bytes]:
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("the address must start with http:// or https://")
    host, port = canonical(url.host), url.port or (443 if url.scheme == "https" else 80)
    addresses, proxy = await resolve(host, port), proxy_for(url.scheme, host, port)
    if not may_connect(rules, host, port, addresses):
        exact = HostRule(host, port)
        raise PermissionError(
            f"{exact} is private. The user can allow it with --allow-host {exact}"
        )
    if not (addresses or proxy):
        raise ConnectionError(f"the name {host} is unknown")
    # By an address that was checked: resolving the name again could give another.
    target = url if proxy else url.copy_with(host=min(addresses, key=lambda each: ":" in each))
    headers = {"Host": url.netloc.decode(), "User-Agent": "Mozilla/5.0 (compatible; codeact)"}
    transport = httpx2.AsyncHTTPTransport(proxy=proxy.geturl() if proxy else None)
    async with (
        httpx2.AsyncClient(transport=transport, timeout=30) as client,
        client.stream(
            "GET", target, headers=headers, extensions={"sni_hostname": host}
        ) as response,
    ):
        body = bytearray()
        async for data in response.aiter_bytes():
            body += data
            if len(body) > MAX_PAGE:
                raise ValueError(f"the page is larger than {MAX_PAGE >> 20} MB")
    return response, bytes(body)


def _as_markdown(html: bytes, encoding: str | None, address: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser", from_encoding=encoding)
    for element in [*page(_CLUTTER), *page.select('img[src^="data:"]')]:
        element.extract()
    for link in page.select("a[href]"):
        link["href"] = urljoin(address, str(link["href"]))
    converter = MarkdownConverter(heading_style="ATX", escape_underscores=False)
    return str(converter.convert_soup(page.main or page.body or page)).strip()
