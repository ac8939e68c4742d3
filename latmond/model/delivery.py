"""How the delivery of alerts is going. Nothing here holds a URL, since a URL holds a token."""

from dataclasses import dataclass

NO_ONE_TOLD = (
    "No one would be told of an alert. To be told: sudo latmond service install --notify"
    " (or, without the service, latmond run --notify.url URL)"
)


@dataclass(frozen=True)
class ReceiverView:
    name: str
    """Its scheme and its place in the settings, such as `ntfy-1`, or else `heartbeat`."""
    waiting: int = 0
    sent: int = 0
    failures: int = 0
    dropped: int = 0
    error: str | None = None
    """Why the latest try failed."""


@dataclass(frozen=True)
class DeliveryView:
    receivers: tuple[ReceiverView, ...] = ()
    heartbeat: ReceiverView | None = None
    outbox_error: str | None = None

    @property
    def all(self) -> tuple[ReceiverView, ...]:
        return (*self.receivers, self.heartbeat) if self.heartbeat else self.receivers
