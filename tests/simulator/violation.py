"""A broken promise."""


class Violation(AssertionError):
    def __init__(self, promise, text, *evidence):
        """The first task or command among the evidence picks the history that is shown."""
        super().__init__("\n  ".join([f"{promise}: {text}", *map(str, evidence)]))
        self.promise = promise
        self.name = next((each.name for each in evidence if isinstance(getattr(each, "name", None), tuple)), None)


def require(condition, promise, text, *evidence):
    if not condition:
        raise Violation(promise, text, *evidence)
