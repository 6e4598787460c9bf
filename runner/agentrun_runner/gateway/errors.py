"""What the gateway answers when it does not serve a request."""


class Denied(Exception):
    """This request is not served, and the run goes on unless the journal says otherwise."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def invalid(message: str) -> Denied:
    return Denied(400, "invalid_request", message)
