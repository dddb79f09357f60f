"""Access control for the Prefect servers that recmodels starts: any local account can reach their ports."""

import secrets
from contextlib import suppress
from pathlib import Path

OWNER_ONLY_MODE = 0o600


def generate_auth_string() -> str:
    return f"recmodels:{secrets.token_urlsafe(24)}"


def get_configured_auth_string() -> str | None:
    """Return the `user:password` in Prefect's server setting or else its client setting, or None."""
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    secret = settings.server.api.auth_string or settings.api.auth_string
    return secret.get_secret_value() if secret else None


def get_auth_path(home: Path, port: int) -> Path:
    """Return the password file of `port` in `home`. One file per port keeps the password from other servers."""
    return home.absolute() / f"recmodels-up-{port}.auth"


def read_auth_string(path: Path) -> str | None:
    with suppress(FileNotFoundError):
        return path.read_text().strip() or None
    return None


def ensure_auth_string(path: Path) -> str:
    """Return the auth string stored in `path`, generating it on the first call so that it survives restarts."""
    create_private_file(path)
    if not (auth_string := read_auth_string(path)):
        path.write_text(auth_string := generate_auth_string())
    return auth_string


def create_private_file(path: Path) -> Path:
    """Create `path` with mode 0600, or restrict the existing file to that mode."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(OWNER_ONLY_MODE)
    path.chmod(OWNER_ONLY_MODE)
    return path


def protect_database(home: Path) -> None:
    """Set mode 0600 on the database and logs in `home`. New SQLite journal files inherit the database's mode."""
    create_private_file(home / "prefect.db")
    for path in (*home.glob("prefect.db-*"), *home.glob("recmodels-*.log")):
        with suppress(FileNotFoundError):  # SQLite deletes its journal files when the last connection closes
            path.chmod(OWNER_ONLY_MODE)
