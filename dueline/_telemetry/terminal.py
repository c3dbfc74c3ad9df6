"""Text that is bound for a terminal or a log."""

from collections.abc import Collection


def printable(text: str) -> str:
    """Users' text must not move the cursor or recolour the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def partitions_named(numbers: Collection[int]) -> str:
    return f"partition{'s' * (len(numbers) > 1)} {', '.join(map(str, sorted(numbers)))}"
