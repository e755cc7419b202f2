"""Which key, if any, an endpoint may be given."""

import ipaddress
import os
import re

import httpx

from pipeline.errors import JobError
from pipeline.job.provider import ProviderSettings


def endpoint_url(settings: ProviderSettings, default: str) -> httpx.URL:
    """The checked endpoint. Messages never repeat these settings, in case a key was pasted into one."""
    try:
        url = httpx.URL((settings.url or default).strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in {"http", "https"} or not url.host:
        raise JobError(f"`provider.url` is not a URL. Give the whole endpoint, like {default}.")
    if url.userinfo:
        raise JobError("`provider.url` holds credentials. Remove them, and name a variable in `provider.api_key_env`.")
    if settings.api_key_env and url.scheme == "http" and not is_loopback(url.host):
        raise JobError("`provider.url` is plain HTTP, which would expose the key. Use https, or remove `api_key_env`.")
    return url


def find_key(settings: ProviderSettings, url: httpx.URL, *, default_url: str, default_env: str) -> str | None:
    """The key to send, or None to call without one."""
    is_required = settings.api_key_env or (url.scheme == "https" and url.netloc == httpx.URL(default_url).netloc)
    if not is_required and not is_loopback(url.host):
        return None
    variable = settings.api_key_env or default_env
    key = os.environ.get(variable, "").strip()
    if is_required and not key:
        shown = variable if re.fullmatch(r"[A-Z0-9_]+", variable) else "the variable that `provider.api_key_env` names"
        raise JobError(f"No API key: {shown} is not set. Set it to your {settings.name} key.")
    if not re.fullmatch(r"[!#-&(-~]*", key):
        raise JobError(f"The key in {variable} holds a space, a quote or an unusual character. Paste it again.")
    return key or None


def is_loopback(host: str) -> bool:
    """Whether a call to this host stays on the machine, as one to 0.0.0.0 also does."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.removesuffix(".") == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
