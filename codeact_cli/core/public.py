"""The public form of events. Scripts rely on it, so it only ever gains types and fields."""

from typing import Any

from codeact_cli.core import events
from codeact_cli.core.records import Result

_SHOWN_WHOLE = {events.Called: "tool_call", events.Committed: "commit", events.Pushed: "push"}


def public_form(event: events.Event) -> dict[str, Any] | None:
    match event:
        case events.SessionStarted(id, model, sandbox):
            return {"type": "session", "id": id, "model": model, "sandbox": sandbox}
        case events.Replied(step, text):
            return {"type": "reply", "step": step, "text": text}
        case events.ActionStarted(step, action, "model" | "user"):
            return {
                "type": "action",
                "step": step,
                "language": action.language,
                "code": action.code,
            }
        case events.Observed(step, seen, "model" | "user"):
            fields = {"status": seen.status, "output": seen.output, "seconds": seen.seconds}
            return {"type": "observation", "step": step, **fields, "images": seen.images}
        case events.Contacted(host, port, allowed):
            return {"type": "connection", "host": host, "port": port, "allowed": allowed}
        case events.Called() | events.Committed() | events.Pushed():
            return {"type": _SHOWN_WHOLE[type(event)], **vars(event)}
        case events.FilesChanged(files) if files:
            listing = [{"path": f.path, "change": f.change, "ignored": f.is_ignored} for f in files]
            return {"type": "files_changed", "files": listing}
        case events.Notice():
            return _notice(event)
        case events.Finished(result):
            return {"type": "result", **result_fields(result)}
    return None


def _notice(notice: events.Notice) -> dict[str, Any]:
    if isinstance(notice, events.Verified):
        return {"type": "verified", **notice.evidence.public_fields()}
    return {"type": "notice", "text": notice.text}


def result_fields(result: Result) -> dict[str, Any]:
    return {
        "status": result.status,
        "answer": result.answer.value if result.answer else None,
        "steps": result.steps,
        "input_tokens": result.usage.input_tokens,
        "output_tokens": result.usage.output_tokens,
        "cost": result.usage.cost,
        "reason": result.reason or None,
    }
