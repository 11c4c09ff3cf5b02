"""Failures in OpenAI's shape."""

import json
from collections.abc import Mapping

from fastapi import Response

from fusion_pipe.util.files import Json
from fusion_pipe.util.redact import redact

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(Exception):
    def __init__(
        self, status: int, code: str, message: str, also: Json | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        self.status = status
        self.body = {
            "error": {"message": redact(message), "type": kind, "param": param, "code": code},
            **(also or {}),
        }

    def response(self) -> Response:
        # OpenAI's clients repeat a 5xx unasked, which would pay every member again.
        headers = {"retry-after": "1"} if self.status == 429 else {"x-should-retry": "false"}
        return as_json(self.body, self.status, headers | ({"www-authenticate": "Bearer"} if self.status == 401 else {}))


def as_json(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")
