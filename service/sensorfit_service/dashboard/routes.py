"""The page at `/` and its files. They hold no data, so they need no token."""

from functools import cache
from pathlib import Path

import xxhash
from fastapi import APIRouter, HTTPException, Request, Response

STATIC = Path(__file__).parent / "static"

# Not from `mimetypes`: it reads the system's tables, and a browser refuses a module of the wrong type.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two the browser refuses to parse any string as HTML, so a name can only ever be text.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # ask each time, so that an upgrade never mixes old modules with new
}

router = APIRouter(include_in_schema=False)


@cache
def _files() -> dict[str, bytes]:
    paths = (path for path in STATIC.rglob("*") if path.suffix in _MEDIA_TYPES)
    return {path.relative_to(STATIC).as_posix(): path.read_bytes() for path in paths}


@router.api_route("/", methods=["GET", "HEAD"])
async def page(request: Request) -> Response:
    return await static_file("index.html", request)


@router.get("/static/{path:path}")
async def static_file(path: str, request: Request) -> Response:
    if (content := _files().get(path)) is None:
        raise HTTPException(404)
    headers = _HEADERS | {"ETag": f'"{xxhash.xxh3_64_hexdigest(content)}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, media_type=_MEDIA_TYPES[Path(path).suffix], headers=headers)
