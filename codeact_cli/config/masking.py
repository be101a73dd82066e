"""Makes a setting's value fit to show, or to paste into a report."""

import re

HIDDEN = "***"
_SECRET_NAME = r"[\w-]*(?:key|token(?!s)|secret|passw|auth|credential)[\w-]*"
_SECRETS = (
    r"(://)[^/\s]+(?=@)",  # the login in an address
    r"(://[^\s?]*\?)\S+",  # its query
    r"(\b(?:bearer|basic) )[^\s\"']+",
    rf"""({_SECRET_NAME}["']?(?:=|: ?)|--{_SECRET_NAME} )(?:"[^"]*"|'[^']*'|[^\s"']+)""",
)


def without_secrets(text: str) -> str:
    for pattern in _SECRETS:
        text = re.sub(pattern, rf"\1{HIDDEN}", text, flags=re.IGNORECASE)
    return text
