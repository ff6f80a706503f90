"""Keeping other sites' pages away from a server without tokens, which any browser on its machine can reach."""

import re
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address

from sensorfit.protocol.errors import Forbidden

_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")
_FORWARDED = {"forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip"}


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """No name but `localhost` is trusted, since whoever owns a name decides where it leads."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def check_origin(headers: Mapping[str, str], *, public: bool) -> None:
    """Refuse what a browser sends for another site's page. Such a page may only link to a `public` route."""
    host = headers.get("host", "localhost")  # browsers always send one
    authority = _AUTHORITY.fullmatch(host)
    if not authority or not is_loopback(authority["ipv6"] or authority["name"]):
        raise Forbidden(
            "without tokens this server answers only to localhost or a loopback address; "
            "to reach it under another name, make a token with `sensorfit token create`"
        )
    if not _FORWARDED.isdisjoint(headers):  # a proxy on this machine would make every caller look local
        raise Forbidden("without tokens this server refuses requests through a proxy; use `sensorfit token create`")
    # Sockets, posts and cross-origin fetches carry Origin. Scripts, images and links carry only Sec-Fetch-Site.
    foreign = "origin" in headers and headers["origin"].lower().partition("://")[2] != host.lower()
    if foreign or (not public and headers.get("sec-fetch-site", "none") not in ("none", "same-origin")):
        raise Forbidden("without tokens this server refuses pages from other origins; use `sensorfit token create`")
