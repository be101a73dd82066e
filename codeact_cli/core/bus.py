"""The one path that a session's events take to all who want them."""

import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass

from codeact_cli.core import events
from codeact_cli.core.threads import from_any_thread

MAIN_AGENT = "main"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Envelope:
    seq: int  # with `session`, the event's id; it counts from when the session was opened
    session: str
    agent: str
    turn: int  # likewise; 0 before the first
    event: events.Event


Subscriber = Callable[[Envelope], None]


class EventBus:
    def __init__(self, session: str) -> None:
        self.session = session
        self._subscribers: list[Subscriber] = []
        self._numbers = itertools.count(1)
        self._turn = 0

    def subscribe(self, subscriber: Subscriber) -> Callable[[], None]:
        """Return the function that ends the subscription."""
        self._subscribers.append(subscriber)
        return lambda: self._subscribers.remove(subscriber)

    def emitter(self, agent: str = MAIN_AGENT) -> events.Sink:
        """Any thread may call it. Subscribers run on the event loop, before it returns."""
        return from_any_thread(lambda event: self._emit(agent, event))

    def _emit(self, agent: str, event: events.Event) -> None:
        """A subscriber's failure is raised, but only once the others have had the event."""
        self._turn += agent == MAIN_AGENT and isinstance(event, events.Asked | events.Typed)
        envelope = Envelope(next(self._numbers), self.session, agent, self._turn, event)
        if not isinstance(event, events.TextDelta | events.Printed):
            _logger.debug("%s %s #%d %s", self.session, agent, envelope.seq, type(event).__name__)
        failures = []
        for subscriber in tuple(self._subscribers):
            try:
                subscriber(envelope)
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]


def of_agent(agent: str, sink: events.Sink) -> Subscriber:
    return lambda envelope: sink(envelope.event) if envelope.agent == agent else None


def for_user(sink: events.Sink) -> Subscriber:
    """The main agent's events. Of a sub-agent's, only its troubles and its calls of tools."""

    def subscriber(envelope: Envelope) -> None:
        event = envelope.event
        is_shared = isinstance(event, events.Notice | events.Called)
        # A sub-agent's evidence is about its own copy, and must not pass for the turn's.
        if envelope.agent == MAIN_AGENT or (is_shared and not isinstance(event, events.Verified)):
            sink(event)

    return subscriber
