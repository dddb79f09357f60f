"""Secret references in URLs, and the redaction of passwords.

Settings hold only redacted URLs, which are safe to store and print. `reveal_url` is called just before connecting.
"""

import hashlib
import os
import re
from collections.abc import Callable
from urllib.parse import quote, unquote

from recmodels.errors import InputError

MASK = "***"
REFERENCE_PATTERN = re.compile(r"\$\{(?:secret:(?P<block>[\w-]+)|(?P<variable>\w+))\}")
SCHEME = r"[A-Za-z][\w+.-]+://"

# The password ends at the last `@` before the query, so it may contain unescaped `@`, `/` and `#`.
_USER_PASSWORD_PATTERN = re.compile(
    rf"(?s)^(?P<prefix>{SCHEME}(?:\$\{{[^}}]*\}}|[^:/\[])*+:)(?!\d+(?:/[^@?]*)?\?\w+=)"
    r"(?P<password>.+?)(?=@[^@]*(?:\Z|\?\w+=))"
)
_QUERY_PASSWORD_PATTERN = re.compile(
    r"(?i)(?P<prefix>[?&;][\w-]*(?:password|passwd|pwd|secret|token|sig|signature|key)=)(?P<password>[^&]+)"
)
_EMBEDDED_URL_PATTERN = re.compile(rf"""(?s)(?<="){SCHEME}[^"]*|(?<='){SCHEME}[^']*|{SCHEME}.*""")

_replacement_by_secret: dict[str, str] = {}
_load_block: Callable[[str], str] | None = None


def set_block_loader(load_block: Callable[[str], str]) -> None:
    """Set the function that returns the value of the Prefect Secret block in `${secret:NAME}`."""
    global _load_block
    _load_block = load_block


def redact_url(url: str) -> str:
    """Return `url` with each literal password replaced by `***`. Secret references are kept.

    The original goes into an environment variable, from which this process and its children restore it.
    """
    redacted = _replace_passwords(url, lambda text: text if REFERENCE_PATTERN.fullmatch(text) else MASK)
    if redacted != url:
        os.environ[get_url_variable(redacted)] = url
    return redacted


def redact_embedded_urls(text: str) -> str:
    """Apply `redact_url` to each URL in `text`: a command-line argument or a `KEY=VALUE` override."""
    return _EMBEDDED_URL_PATTERN.sub(lambda match: redact_url(match[0]), text)


def get_url_variable(redacted_url: str) -> str:
    """Return the name of the environment variable that holds the original of `redacted_url`."""
    return f"RECMODELS_URL_{hashlib.sha256(os.fsencode(redacted_url)).hexdigest()[:12].upper()}"


def reveal_url(url: str) -> str:
    """Return `url` with its secrets filled in and percent-encoded. Never store, log or return the result."""
    if _replace_passwords(url, lambda text: "" if text == MASK else text) != url:
        variable = get_url_variable(url)
        if variable not in os.environ:
            raise InputError(
                f"{url}: the password was typed in the URL, so it was not stored. Give the URL or its config "
                f"again, or set {variable} to the full URL. A reference such as ${{DB_PASSWORD}} avoids this"
            )
        url = os.environ[variable]
    return _replace_passwords(REFERENCE_PATTERN.sub(_expand_reference, url), _encode_password)


def reveal_address(url: str) -> str:
    """Return `reveal_url(url)` without its passwords, so that rotating one does not change the result."""
    return _replace_passwords(reveal_url(url), lambda text: MASK)


def scrub_secrets(text: str) -> str:
    """Return `text` without any secret that `reveal_url` has read in this process."""
    if not _replacement_by_secret:
        return text
    pattern = "|".join(map(re.escape, sorted(_replacement_by_secret, key=len, reverse=True)))
    return re.sub(pattern, lambda match: _replacement_by_secret[match[0]], text)


def _replace_passwords(url: str, replace: Callable[[str], str]) -> str:
    for pattern in (_USER_PASSWORD_PATTERN, _QUERY_PASSWORD_PATTERN):
        url = pattern.sub(lambda match: match["prefix"] + replace(match["password"]), url)
    return url


def _expand_reference(match: re.Match[str]) -> str:
    value = _read_secret(match)
    if value:
        _replacement_by_secret[value] = match[0]
    is_credential_or_option = "@" in match.string[match.end() :] or "?" in match.string[: match.start()]
    return quote(value, safe="") if is_credential_or_option else value


def _read_secret(match: re.Match[str]) -> str:
    if variable := match["variable"]:
        if variable not in os.environ:
            raise InputError(f"{match[0]}: the environment variable {variable} is not set")
        return os.environ[variable]
    if _load_block is None:
        raise InputError(f"{match[0]}: Secret blocks need a Prefect flow; use an environment variable here")
    return _load_block(match["block"])


def _encode_password(text: str) -> str:
    """Return the password `text` fully percent-encoded, and register its spellings for `scrub_secrets`."""
    password = unquote(text)
    encoded = quote(password, safe="")
    for spelling in (text, password, encoded):
        _replacement_by_secret.setdefault(spelling, MASK)
    return encoded
