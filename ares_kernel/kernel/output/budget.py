"""Counts output against the limit. The supervisor enforces it, or the kernel itself under `%load_ext ares`."""

_TAIL_BYTES = 10_000  # of each stream
_PICTURE_TYPES = ("image/", "video/", "application/pdf", "application/vnd.plotly", "application/vnd.vega")


class OutputBudget:
    """The amount of output that one request may still produce."""

    def __init__(self, most: int) -> None:
        self.left = most
        self.tails: dict[str, bytes] = {}  # by stream: the last text that did not fit
        self._most = most
        self._pictures = 0  # bytes

    @property
    def is_exceeded(self) -> bool:
        return self.left < 0

    @property
    def used(self) -> int:
        return self._most - self.left

    @property
    def is_mostly_pictures(self) -> bool:
        return 2 * self._pictures > self.used

    def take(self, size: int, bundle: object = None) -> bool:
        """Counts output that cannot be cut, and returns whether it fits. `bundle` is the `data` of a display."""
        if isinstance(bundle, dict) and any(str(name).startswith(_PICTURE_TYPES) for name in bundle):
            self._pictures += size
        self.left -= size
        return not self.is_exceeded

    def take_text(self, stream: str, data: bytes) -> str:
        """Counts stream text, and returns the part that fits."""
        fits = max(self.left, 0)
        self.take(len(data))
        if len(data) > fits:
            self.tails[stream] = (self.tails.get(stream, b"") + data[fits:])[-_TAIL_BYTES:]
        return data[:fits].decode(errors="ignore")

    def exhaust(self) -> None:
        self.left = min(self.left, 0) - 1
