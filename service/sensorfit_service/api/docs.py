"""`/docs`: Swagger UI from an installed package. Its addresses are relative, so it works under a path prefix."""

from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse, HTMLResponse

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>sensorfit API</title>
<link rel="icon" href="static/icon.svg">
<link rel="stylesheet" href="static/docs/swagger-ui.css">
<div id="api"></div>
<script src="static/docs/swagger-ui-bundle.js"></script>
<script type="module" src="static/docs/start.js"></script>
</html>
"""
_START = """
const spec = await (await fetch("openapi.json")).json();
spec.servers = [{ url: new URL(".", location).href.slice(0, -1) }];
SwaggerUIBundle({ spec, dom_id: "#api", deepLinking: true, validatorUrl: null });
"""
# The page shares its origin with the dashboard's token, so it may load nothing from elsewhere, nor send anything there.
_POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
_MEDIA_TYPES = {"swagger-ui-bundle.js": "text/javascript", "swagger-ui.css": "text/css"}

router = APIRouter(include_in_schema=False)


@router.api_route("/docs", methods=["GET", "HEAD"])
async def page() -> Response:
    return HTMLResponse(_PAGE, headers={"Content-Security-Policy": _POLICY})


@router.get("/static/docs/{name}")
async def viewer_file(name: str) -> Response:
    if name == "start.js":
        return Response(_START, media_type="text/javascript")
    if name not in _MEDIA_TYPES:
        raise HTTPException(404)
    return FileResponse(str(files("fastapi_offline") / "static" / name), media_type=_MEDIA_TYPES[name])
