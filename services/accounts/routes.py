"""Routes for login, logout and account management."""

import logging
from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from threadcred.services.accounts import store
from threadcred.services.accounts.access import Admin, CurrentAccount, get_cookie_name
from threadcred.services.web.limits import RateLimiter, get_client_key
from threadcred.services.web.pages import render_page
from threadcred.services.web.requests import Database, ShortText

log = logging.getLogger(__name__)

MAX_FAILED_LOGINS_PER_MINUTE = 10  # per client address
MAX_FAILED_LOGINS_PER_HOUR = 100  # per account name, from any address

Password = Annotated[str, Field(max_length=256)]


class Login(BaseModel):
    name: ShortText
    password: Password


class NewPassword(BaseModel):
    old: Password
    new: Annotated[Password, Field(min_length=store.MIN_PASSWORD_LENGTH)]


class Named(BaseModel):
    name: str = Field(pattern=store.NAME_PATTERN)


class NewAccount(Named):
    role: store.Role


class Secrets(BaseModel):
    name: str
    password: str
    token: str


def create_router() -> APIRouter:
    """Create the router. A route's `name` determines its OpenAPI operation id, which is public."""
    routes = APIRouter(tags=["accounts"])
    address_limiter, name_limiter = (
        RateLimiter(MAX_FAILED_LOGINS_PER_MINUTE, 60),
        RateLimiter(MAX_FAILED_LOGINS_PER_HOUR, 3600),
    )

    def check_password(request: Request, connection: Database, name: str, password: str) -> None:
        # Counted before the check and refunded after it, so that concurrent attempts all count toward the limits.
        address_limiter.acquire(address := get_client_key(request.scope))
        name_limiter.acquire(name)
        if not store.has_password(connection, name, password):
            raise HTTPException(401, "The name or the password is wrong.")
        address_limiter.refund(address)
        name_limiter.refund(name)

    def start_session(request: Request, response: Response, connection: Database, name: str) -> None:
        token, is_secure = store.start_session(connection, name), request.scope["scheme"] == "https"
        response.set_cookie(get_cookie_name(request), token, httponly=True, samesite="lax", secure=is_secure)

    @routes.get("/login", include_in_schema=False)
    def show_login_page(request: Request) -> Response:
        return render_page(request, "login.html")

    @routes.get("/home", include_in_schema=False)
    def redirect_home(account: CurrentAccount) -> Response:
        return RedirectResponse({"admin": "/ops", "reviewer": "/desk"}.get(account.role, "/accounts"), 303)

    @routes.get("/accounts", include_in_schema=False)
    def show_accounts_page(request: Request, account: CurrentAccount, connection: Database) -> Response:
        accounts = store.list_accounts(connection) if account.role == "admin" else []
        return render_page(request, "accounts.html", accounts=accounts, min_password_length=store.MIN_PASSWORD_LENGTH)

    # It accepts only JSON, which a cross-origin page cannot send without a CORS preflight.
    @routes.post("/v1/login", status_code=204, summary="Start a session, in a cookie")
    def login(body: Login, request: Request, response: Response, connection: Database) -> None:
        check_password(request, connection, name := body.name.lower(), body.password)
        start_session(request, response, connection, name)

    @routes.post("/v1/logout", status_code=204, summary="End this session")
    def logout(request: Request, response: Response, _: CurrentAccount, connection: Database) -> None:
        store.end_session(connection, request.cookies.get(get_cookie_name(request), ""))
        response.delete_cookie(get_cookie_name(request))

    @routes.post(
        "/v1/password", name="password", status_code=204, summary="Change your password, and end your other sessions"
    )
    def change_password(
        body: NewPassword, request: Request, response: Response, account: CurrentAccount, connection: Database
    ) -> None:
        check_password(request, connection, account.name, body.old)
        store.set_password(connection, account.name, body.new)
        start_session(request, response, connection, account.name)

    @routes.post("/v1/accounts", name="add", summary="Add an account. Its secrets are shown only here.")
    def add_account(body: NewAccount, admin: Admin, connection: Database) -> Secrets:
        credentials = store.add_account(connection, body.name, body.role)
        log.info("%s added the account %s, as %s", admin.name, body.name, body.role)
        return Secrets(**credentials._asdict())

    @routes.post("/v1/accounts/reset", name="reset", summary="Give an account new secrets, and enable it")
    def reset_account(body: Named, admin: Admin, connection: Database) -> Secrets:
        credentials = store.reset_account(connection, body.name)
        log.info("%s reset the account %s", admin.name, body.name)
        return Secrets(**credentials._asdict())

    @routes.post("/v1/accounts/disable", name="disable", status_code=204, summary="Shut an account out")
    def disable_account(body: Named, admin: Admin, connection: Database) -> None:
        if body.name == admin.name:
            raise HTTPException(409, "You cannot disable your own account.")
        store.disable_account(connection, body.name)
        log.info("%s disabled the account %s", admin.name, body.name)

    return routes
