"""A reminder that moves with its booking. The task's id is the booking's, so there is no handle to store."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from dueline import App

app = App()
sent: list[str] = []


@dataclass
class Booking:
    id: int
    guest: str
    checkout: datetime


@app.handler()
def remind(booking: Booking) -> None:
    sent.append(f"{booking.guest}, checkout is at {booking.checkout:%H:%M}")


def on_booked_or_changed(booking: Booking) -> None:
    when = booking.checkout - timedelta(hours=2)
    # A reminder that comes after the checkout is worse than none.
    remind.schedule(
        booking, task_id=f"remind-{booking.id}", execute_at=when, start_within=timedelta(hours=2), on_conflict="replace"
    )


def on_canceled(booking: Booking) -> None:
    app.client.cancel(f"remind-{booking.id}")
