"""How long to wait before trying again."""


class Backoff:
    """Pauses that double, from `first` up to `longest`."""

    def __init__(self, first: float, longest: float) -> None:
        self.failures = 0  # in a row
        self._first, self._longest = first, longest

    def failed(self) -> float:
        """Count a failure, and give the pause that is to follow it."""
        self.failures += 1
        return min(self._first * 2.0 ** min(self.failures - 1, 32), self._longest)

    def succeeded(self) -> None:
        self.failures = 0
