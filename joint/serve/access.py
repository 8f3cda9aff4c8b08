"""Host, origin and API key checks, shared by HTTP and gRPC. Header names are lowercase."""

import hmac
import ipaddress
import re
from collections.abc import Mapping
from urllib.parse import unquote

from joint.serve.errors import ApiError


def is_loopback(host: str) -> bool:
    """Whether `host` is `localhost` or a loopback address. Names are not resolved: any can point to loopback."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_host(headers: Mapping[str, str], api_key: str | None) -> None:
    """Prevent DNS rebinding: require a loopback `Host`, unless `api_key` is set, which a rebound page lacks."""
    if not api_key and not is_loopback(re.sub(r":\d+$", "", headers.get("host", "")).strip("[]")):
        raise ApiError(403, "without an API key, the Host header must be localhost or a loopback address")


def check_origin(headers: Mapping[str, str]) -> None:
    """Reject cross-origin requests by `Origin` and `Sec-Fetch-Site`, which page scripts cannot set."""
    host = headers.get("host")
    is_same_origin = headers.get("origin") in (None, f"http://{host}", f"https://{host}")
    if not is_same_origin or headers.get("sec-fetch-site") not in (None, "none", "same-origin"):
        raise ApiError(403, "cross-origin requests are not allowed")


def check_api_key(headers: Mapping[str, str], api_key: str | None) -> None:
    """Require `api_key`, if set, as a bearer token or as the percent-encoded WebSocket subprotocol `key.KEY`.

    Browsers cannot add headers to a WebSocket handshake.
    """
    scheme, _, token = headers.get("authorization", "").partition(" ")
    subprotocol = re.search(r"(?:^|[ ,])key\.([^ ,]+)", headers.get("sec-websocket-protocol", ""))
    client_key = unquote(subprotocol[1]) if subprotocol else token.strip() if scheme.lower() == "bearer" else ""
    if api_key and not hmac.compare_digest(client_key.encode(errors="replace"), api_key.encode()):
        raise ApiError(401, "the API key is missing or wrong: send it as `Authorization: Bearer KEY`")
