"""Access to the contents of host-side files. Uploads and downloads do not require it."""

from wit.imports.chanbox.connector_v1 import files
from wit.imports.chanbox.connector_v1.types import File

from ._wire import validate_str
from .errors import call_host


def read(file: File, offset: int = 0, length: int | None = None) -> bytes:
    return call_host(files.read, file.handle, offset, file.size if length is None else length)


def create(filename: str, media_type: str, content: bytes) -> File:
    return call_host(files.create, validate_str(filename), validate_str(media_type), bytes(content))
