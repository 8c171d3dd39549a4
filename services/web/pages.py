"""Render each feature's templates. All values are escaped, and the CSP blocks inline scripts and styles."""

import json
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from threadcred.stream import links

STATIC_DIRECTORY = Path(__file__).with_name("static")
_SERVICES_DIRECTORY = Path(__file__).parents[1]
LEVELS = json.loads((_SERVICES_DIRECTORY / "badges" / "levels.json").read_bytes())
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds * 1000:.0f} ms" if 0 < seconds < 1 else f"{max(0, seconds):.3g} s"


def format_number(value: float) -> str:
    for suffix, scale in (("M", 1e6), ("k", 1e3)):
        if value >= 10 * scale:
            return f"{value / scale:,.0f}{suffix}"
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 1):g}"


def format_bytes(byte_count: float) -> str:
    return jinja2.filters.do_filesizeformat(byte_count)


def format_percent(fraction: float) -> str:
    return f"{fraction:.0%}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(sorted(_SERVICES_DIRECTORY.glob("*/templates"))),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["levels"] = LEVELS
_TEMPLATES.filters |= {"duration": format_duration, "amount": format_number, "percent": format_percent}
_TEMPLATES.filters["ago"] = lambda time: f"{format_duration(round((datetime.now(UTC) - time).total_seconds()))} ago"
_TEMPLATES.tests["link"] = links.is_http_url


def render_page(request: Request, template: str, status: int = 200, **context: object) -> HTMLResponse:
    session_context = {name: getattr(request.state, name, None) for name in ("account", "csrf")}
    html = _TEMPLATES.get_template(template).render(session_context | context, path=request.scope["path"])
    return HTMLResponse(html, status, _HEADERS)
