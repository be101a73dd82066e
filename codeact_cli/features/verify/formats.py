"""Reads what the runners have recorded. A record's extension names its format."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from xml.etree import ElementTree

from codeact_cli.features.verify.suite_results import (
    EVERY_GROUP,
    NO_TESTS,
    Case,
    CaseId,
    Outcome,
    Results,
)

_WORDS: dict[str, Outcome] = {
    **dict.fromkeys(["passed", "pass", "ok"], "passed"),
    **dict.fromkeys(["failed", "fail", "FAILED"], "failed"),
    "unseen": "unseen",
}
_DIED = Case("failed", "The runner ended in this test.")
_CUT_SHORT = Case("unseen")
_CARGO_TARGET = re.compile(r"(?m)^ +(Running .*|Doc-tests .*)$")
_CARGO_TEST = re.compile(r"(?m)^test (.+?)(?: - should panic)? \.\.\. (ok|FAILED|ignored)\b")


def read_records(records: Mapping[str, bytes], place: str, results: Results) -> None:
    """`place` is the workspace's path in the sandbox. A stray JUnit file is the last resort."""
    names = [name for name in records if not name.endswith(".JUnit")] or list(records)
    for name in names:
        runner = name.rpartition(".")[2]
        if not (read := _READERS.get(runner)):
            continue
        results.runners += [] if runner in results.runners else [runner]
        try:
            read(records[name].replace(os.fsencode(f"{place}/"), b""), results)
        except (ValueError, LookupError, TypeError, AttributeError, ElementTree.ParseError):
            results.gaps[EVERY_GROUP] = _CUT_SHORT
    has_no_tests = results.runners == ["pytest"] and results.status == NO_TESTS
    if results.status and not (results.cases or results.gaps or has_no_tests):
        results.gaps[EVERY_GROUP] = Case("failed", results.output)  # Nothing could be built.


def _outcome(word: str) -> Outcome:
    return _WORDS.get(word, "skipped")


def _pytest(record: bytes, results: Results) -> None:
    """A test has a line for each of its stages, and the first failure counts."""
    cases: dict[CaseId, Case] = {}
    for name, word, message, is_file in map(json.loads, record.splitlines()):
        id = CaseId(name.partition("::")[0], name)
        if is_file:
            results.gaps[id.group] = Case(_outcome(word), message)
        elif word == "started":
            cases[id] = _DIED
        elif cases.get(id, _DIED) is _DIED or cases[id].outcome != "failed":
            cases[id] = Case(_outcome(word), message)
    for id, case in cases.items():
        results.add(*id, *case)


def _go(record: bytes, results: Results) -> None:
    printed: dict[CaseId, str] = defaultdict(str)
    of_build, has_panicked = "", set()
    for event in map(_go_event, record.decode(errors="replace").splitlines()):
        id, action = CaseId(event.get("Package", ""), event.get("Test", "")), event["Action"]
        if action == "build-output":
            of_build = (of_build + event["Output"])[-1500:]
        elif action == "output":
            printed[id] = (printed[id] + event["Output"])[:1500]
            if event["Output"].startswith(("panic:", "fatal error:")):
                has_panicked.add(id.group)
        elif id.name and action == "run":
            results.cases[id] = _DIED
        elif id.name and action in ("pass", "fail", "skip"):
            results.cases[id] = Case(_outcome(action), printed[id])
        elif action == "fail":
            own = [case for each, case in results.cases.items() if each.group == id.group]
            if not any(case.outcome == "failed" for case in own):
                results.gaps[id.group] = Case("failed", of_build + printed[id])
            elif id.group in has_panicked or _DIED in own:
                results.gaps[id.group] = _CUT_SHORT


def _go_event(line: str) -> dict[str, str]:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError):  # Before 1.24, what the compiler says is plain text.
        return {"Action": "build-output", "Output": f"{line}\n"}


def _cargo(record: bytes, results: Results) -> None:
    """Stable Rust has no other format than these lines."""
    _, *parts = _CARGO_TARGET.split(record.decode(errors="replace"))
    for title, text in zip(parts[::2], parts[1::2], strict=True):
        group = re.sub(r"^Running |(?<=\().*/|-[0-9a-f]{16}(?=\))", "", title)
        why = dict(re.findall(r"(?ms)^---- (.+?) stdout ----$(.*?)(?=^----|^failures:)", text))
        found = _CARGO_TEST.findall(text)
        # An example in the docs is named by its line, which any edit above it changes.
        for name, word in sorted(found, key=lambda each: (len(each[0]), each[0])):
            stable = re.sub(r" \(line \d+\)", "", name)
            results.add(group, stable, _outcome(word), why.get(name, ""))
        if len(found) < sum(map(int, re.findall(r"(?m)^running (\d+) test", text))):
            has_crashed = "process didn't exit successfully" in text
            results.gaps[group] = Case("failed", text[-1500:]) if has_crashed else _CUT_SHORT


def _jest(record: bytes, results: Results) -> None:
    for file in json.loads(record)["testResults"]:
        tests = file["assertionResults"]
        for test in tests:
            message = "\n".join(test.get("failureMessages") or ())
            results.add(file["name"], test["fullName"].strip(), _outcome(test["status"]), message)
        if file["status"] == "failed" and not any(test["status"] == "failed" for test in tests):
            results.gaps[file["name"]] = Case("failed", file.get("message", ""))
            if tests:  # A hook has failed, and the tests may only seem to be skipped.
                results.add(file["name"], file["name"], *results.gaps[file["name"]])


def _node(record: bytes, results: Results) -> None:
    """A file that does not load, or that has no test, is reported as a test by its own name."""
    for file, name, word, message in map(json.loads, record.splitlines()):
        if file.endswith(f"/{name}") or file == name:
            if word == "failed":
                results.gaps[file] = Case("failed", message)
        else:
            results.add(file, name, _outcome(word), message)


def _junit(record: bytes, results: Results) -> None:
    for test in ElementTree.fromstring(record).iter("testcase"):
        group, name = test.get("classname", ""), test.get("name", "")
        failures = [*test.findall("failure"), *test.findall("error")]
        outcome: Outcome = "passed"
        # ctest fails a test whose program is missing, and yet lists it as skipped.
        if failures or test.find("skipped[@message='Unable to find executable']") is not None:
            outcome = "failed"
        elif test.find("skipped") is not None or test.get("status") in ("notrun", "disabled"):
            outcome = "skipped"
        said = [*failures, *test.findall("system-out")] if outcome == "failed" else []
        message = "\n".join(each.text or each.get("message", "") for each in said)
        results.add(group, name if group in ("", name) else f"{group}.{name}", outcome, message)


_READERS: dict[str, Callable[[bytes, Results], None]] = {
    "pytest": _pytest,
    "go": _go,
    "cargo": _cargo,
    "node": _node,
    **dict.fromkeys(["jest", "vitest"], _jest),
    **dict.fromkeys(["ctest", "mocha", "JUnit"], _junit),
}
