"""Validates values before they are passed to the host, because the bindings trap on an invalid one."""


def validate_str(value: str) -> str:
    """Returns `value` with lone surrogates replaced: JSON can encode them, but UTF-8 cannot."""
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {value!r:.80}")
    return value if value.isascii() else value.encode(errors="replace").decode()


def validate_optional_str(value: str | None) -> str | None:
    return None if value is None else validate_str(value)


def validate_str_or_empty(value: str | None) -> str:
    return "" if value is None else validate_str(value)


def to_optional_u64(value: float | None) -> int | None:
    """Converts a size or a timestamp to a u64. An out-of-range value is treated as absent."""
    if value is None:
        return None
    if not isinstance(value, int | float):
        raise TypeError(f"expected a number, not {value!r:.80}")
    return int(value) if 0 <= value < 1 << 64 else None


def to_milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(min(max(seconds * 1000, 0), 0xFFFF_FFFF))
