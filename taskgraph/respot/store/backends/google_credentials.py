"""Google's credentials. obstore knows keys, gcloud's login and the metadata server by itself."""

from __future__ import annotations

import json
import os
from datetime import timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

from respot.base import secrets
from respot.base.errors import StoreRefusedError, StoreUnavailableError

if TYPE_CHECKING:
    from obstore.store import GCSCredential

_OBSTORES_OWN = ("service_account", "authorized_user")
_STATED = ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_BEARER_TOKEN")  # obstore's own, which come first
SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


def google_settings() -> dict[str, Any]:
    """Federated and impersonated credentials take Google's library."""
    if any(name.startswith(_STATED) for name in os.environ):
        return {}
    login = Path(os.path.expanduser("~/.config/gcloud/application_default_credentials.json"))
    path = Path(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or login)
    try:
        info = json.loads(path.read_bytes())
        if info["type"] in _OBSTORES_OWN:
            return {}
    except (OSError, ValueError, LookupError, TypeError):  # obstore says what is wrong with it.
        return {}

    import google.auth
    from google.auth import exceptions
    from google.auth.transport.requests import Request

    def provide() -> GCSCredential:
        if not credentials.valid:
            credentials.refresh(Request())
        secrets.discover([credentials.token])
        expiry = credentials.expiry and credentials.expiry.replace(tzinfo=timezone.utc)
        return {"token": credentials.token, "expires_at": expiry}

    try:
        # Given scopes now, it would also ask for the project, which few identities may.
        loaded: Any = google.auth.load_credentials_from_dict(info)[0]  # type: ignore[no-untyped-call]
        credentials = loaded.with_scopes(SCOPES) if hasattr(loaded, "with_scopes") else loaded
        provide()
    except (exceptions.GoogleAuthError, ValueError, OSError) as error:
        is_away = isinstance(error, exceptions.TransportError) or getattr(error, "retryable", False)
        kind = StoreUnavailableError if is_away else StoreRefusedError
        raise kind(f"cannot get Google credentials from {path}: {error}") from None
    return {"credential_provider": provide}
