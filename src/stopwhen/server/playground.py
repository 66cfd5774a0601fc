"""The page at `/`.

Its style and its script's modules are put inside it, so that it is one response that needs no key,
and their hashes are all that its Content-Security-Policy allows.
"""

from __future__ import annotations

import base64
import functools
import hashlib
import re
from importlib.resources import files

from fastapi import FastAPI
from starlette.responses import HTMLResponse, JSONResponse, Response

from stopwhen.engines import Engine

#: What the page adds to a request to make its reply repeatable, where the engine takes it.
_REPEATABLE = ("seed", "cache_prompt")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)


def add_playground_routes(app: FastAPI, engine: Engine) -> None:
    app.add_api_route("/", _page, include_in_schema=False)

    @app.get("/playground.json", include_in_schema=False)
    async def offer() -> Response:
        """The models to pick from, the default if there is one, and the parameters that apply."""
        models = await engine.models()  # This also finds out what kind a remote server is.
        takes = [name for name in _REPEATABLE if name in engine.supports]
        return JSONResponse({"models": models, "model": engine.model, "takes": takes})


async def _page() -> Response:
    page, policy = _assemble()
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})


@functools.cache
def _assemble() -> tuple[str, str]:
    style = _read("playground.css")
    script = _linked("playground.js", set())
    page = (
        _read("playground.html")
        .replace("<style></style>", f"<style>{style}</style>")
        .replace("</script>", f"{script}</script>")
    )
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    return page, policy


def _linked(name: str, seen: set[str]) -> str:
    """A module after those that it imports, as one module. So no two may declare the same name."""
    if name in seen:
        return ""
    seen.add(name)
    source = _read(name)
    imported = [_linked(each, seen) for each in _IMPORT.findall(source)]
    return "".join([*imported, _IMPORT.sub("", source)])


def _read(name: str) -> str:
    return (files("stopwhen.server") / "static" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
