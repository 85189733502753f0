from typing import Any


class Refusal(Exception):
    """Ends a request with a JSON error. `details` become extra keys of the response."""

    def __init__(
        self, status: int, message: str, headers: dict[str, str] | None = None, **details: Any
    ) -> None:
        super().__init__(message)
        self.status, self.headers, self.details = status, headers, details
