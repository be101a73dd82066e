"""Ranks tools by how well they fit a query, with BM25."""

import math
import re
from collections import Counter
from collections.abc import Collection

from codeact_cli.tools.tool import Tool

_NAME_WEIGHT = 3
_SATURATION = 1.2
_LENGTH_EFFECT = 0.75


def rank(tools: Collection[Tool], query: str) -> list[Tool]:
    documents = [Counter(_words(t.name) * _NAME_WEIGHT + _words(t.manual)) for t in tools]
    usual_length = sum(document.total() for document in documents) / max(len(tools), 1)
    scores = [0.0] * len(tools)
    for word in set(_words(query)):
        holders = [index for index, document in enumerate(documents) if word in document]
        rarity = math.log(1 + (len(tools) - len(holders) + 0.5) / (len(holders) + 0.5))
        for index in holders:
            count, length = documents[index][word], documents[index].total() / usual_length
            damping = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * length)
            scores[index] += rarity * count / (count + damping)
    ranked = sorted(zip(scores, tools, strict=True), key=lambda pair: -pair[0])
    return [tool for score, tool in ranked if score or not query.strip()]


def _words(text: str) -> list[str]:
    """Names are split at underscores and capitals, and common endings are dropped."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return [re.sub(r"(?<=\w{3})(ies|ing|ed|es|e|s|y)$", "", word) for word in words]
