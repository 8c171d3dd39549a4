"""Error responses: JSON by default, or an HTML page for a GET request that accepts one."""

import psycopg
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.exceptions import HTTPException

from threadcred.services.web.pages import render_page
from threadcred.stream.errors import InputError

MAX_VALIDATION_ERRORS = 10


def register_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        accepts_html = request.method == "GET" and "text/html" in request.headers.get("Accept", "")
        if not accepts_html:
            return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        if error.status_code == 401:
            return RedirectResponse("/login", 303)
        return render_page(
            request, "error.html", error.status_code, detail=error.detail, is_outage=error.status_code == 503
        )

    @app.exception_handler(InputError)
    async def handle_input_error(request: Request, error: InputError) -> Response:
        # The request has passed validation, so it conflicts with the stored state.
        message = str(error)
        return await handle_http_error(request, HTTPException(409, f"{message[:1].upper()}{message[1:]}."))

    @app.exception_handler(OperationalError)
    @app.exception_handler(PoolTimeout)
    @app.exception_handler(psycopg.OperationalError)
    async def handle_database_outage(request: Request, _: Exception) -> Response:
        return await handle_http_error(
            request, HTTPException(503, "The database is not answering.", {"Retry-After": "5"})
        )

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        # Omit the input, which FastAPI would echo: it may be huge, or contain text that JSON cannot encode.
        details = [{key: detail[key] for key in ("type", "loc", "msg")} for detail in error.errors()]
        return JSONResponse({"detail": details[:MAX_VALIDATION_ERRORS]}, 422)
