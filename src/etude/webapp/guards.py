"""What every request must pass, and the headers of every response."""

import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY = 3_500_000
"""With room for an image to try, and within what the model's server takes."""
"""Of any request but an upload."""
LOOPBACK = ("127.0.0.1", "localhost")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guarded:
    """The token is the first part of every path. A cookie would also go to any other program that
    listens on this machine."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        if refusal := self._refusal(scope):
            await refusal(scope, receive, with_headers)
        else:
            await self._app({**scope, "root_path": f"/{self._token}"}, receive, with_headers)

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers, method = Headers(scope=scope), scope["method"]
        host = headers.get("host", "")
        # Any port, since ssh may forward another. A name could be rebound to this machine.
        if host.partition(":")[0] not in LOOPBACK:
            return PlainTextResponse("The app answers only as 127.0.0.1 or localhost.", 403)
        given = scope["path"].removeprefix("/").partition("/")[0]
        if not hmac.compare_digest(given.encode(errors="replace"), self._token.encode()):
            return PlainTextResponse(
                "Open the whole address that etude ui printed. It changes with each start.", 403
            )
        origin = headers.get("origin")
        if origin != f"http://{host}" and (origin is not None or method != "GET"):
            return PlainTextResponse("The app takes requests only from its own pages.", 403)
        if method == "POST":
            length = headers.get("content-length", "")
            if not length.isdecimal() or int(length) > MAX_BODY:
                return PlainTextResponse(f"A request may have {MAX_BODY:,} bytes at most.", 413)
        return None
