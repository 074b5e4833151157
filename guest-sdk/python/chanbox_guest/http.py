"""A blocking HTTP client. The host's egress gate allows only requests that match a rule. Redirects are not followed."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote, urlencode

from wit.imports.chanbox.connector_v1 import http
from wit.imports.chanbox.connector_v1.types import ErrorKind, File, Header

from ._wire import to_milliseconds, validate_str
from .errors import ConnectorError, call_host

Body = TypeVar("Body", bytes, File)


class Options(TypedDict, total=False):
    """Optional request parameters. Pass at most one of `json`, `form`, `multipart` and `content`."""

    params: Mapping[str, str]
    headers: Mapping[str, str]
    json: object
    form: Mapping[str, str]
    multipart: Mapping[str, str | File]
    content: bytes | File
    timeout: float


@dataclass(frozen=True)
class Response(Generic[Body]):
    """A complete response, with any status. Header names are lowercase."""

    status: int
    headers: Mapping[str, str]
    body: Body

    def json(self: "Response[bytes]") -> Any:
        return json.loads(self.body)

    def error(self, message: str) -> ConnectorError:
        """Creates an error for this response: fatal for status 401, and with the delay from `Retry-After`."""
        error = ConnectorError(message, ErrorKind.FATAL if self.status == 401 else ErrorKind.FAILED)
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(self.headers["retry-after"])) < math.inf:
                error.retry_after = seconds
        return error

    def raise_for_status(self) -> Self:
        """Raises the result of `error` if the status is not 2xx."""
        if not 200 <= self.status < 300:
            raise self.error(f"the service returned HTTP {self.status}")
        return self


def request(method: str, url: str, **options: Unpack[Options]) -> Response[bytes]:
    response = call_host(http.fetch, _build_request(method, url, options))
    return Response(response.status, {header.name: header.value for header in response.headers}, response.body)


def download(url: str, **options: Unpack[Options]) -> Response[File]:
    """Sends a `GET`, and stores the response body in a host-side file."""
    response = call_host(http.download, _build_request("GET", url, options))
    return Response(response.status, {header.name: header.value for header in response.headers}, response.file)


def segment(value: str) -> str:
    """Percent-encodes a string for use as one path segment."""
    return quote(value, safe="")


def _build_request(method: str, url: str, options: Options) -> http.Request:
    if params := options.get("params"):
        url += ("&" if "?" in url else "?") + urlencode(params)
    body, media_type = _encode_body(options)
    headers = {"content-type": media_type} if media_type else {}
    headers |= {name.lower(): value for name, value in options.get("headers", {}).items()}
    wire_headers = [Header(validate_str(name), validate_str(value)) for name, value in headers.items()]
    return http.Request(
        validate_str(method), validate_str(url), wire_headers, body, to_milliseconds(options.get("timeout"))
    )


def _encode_body(options: Options) -> tuple[http.Body, str]:
    if "json" in options:
        return http.Body_Bytes(json.dumps(options["json"]).encode()), "application/json"
    if "form" in options:
        return http.Body_Bytes(urlencode(options["form"]).encode()), "application/x-www-form-urlencoded"
    if "multipart" in options:
        return http.Body_Multipart([_encode_field(name, value) for name, value in options["multipart"].items()]), ""
    match options.get("content"):
        case None:
            return http.Body_Empty(), ""
        case File() as file:
            return http.Body_File(file.handle), file.media_type
        case content:
            return http.Body_Bytes(bytes(content)), ""


def _encode_field(name: str, value: str | File) -> http.Field:
    wire = http.FieldValue_File(value.handle) if isinstance(value, File) else http.FieldValue_Text(validate_str(value))
    return http.Field(validate_str(name), wire)
