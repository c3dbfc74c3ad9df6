"""A hold that is released unless payment cancels it. The cancel's answer decides the race between the two."""

from datetime import timedelta

from dueline import App

app = App()
seats: dict[str, str] = {}  # Stands for your database.


@app.handler(priority=10)
def release(seat: str) -> None:
    seats.pop(seat, None)


def hold(seat: str) -> bool:
    """False if the seat is taken. The release is scheduled first, so that no hold can be left without one."""
    if seat in seats or not release.schedule(seat, task_id=f"release-{seat}", delay=timedelta(minutes=10)):
        return False
    seats[seat] = "held"
    return True


def pay(seat: str) -> bool:
    """False if the hold has run out, so that the payment must be refunded."""
    if not app.client.cancel(f"release-{seat}"):
        return False
    seats[seat] = "paid"
    return True
