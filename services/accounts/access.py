"""The access check for every private route: a bearer token, or a session cookie with its CSRF token."""

import hmac
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from threadcred.services.accounts import store
from threadcred.services.accounts.store import Account, Role
from threadcred.services.web.requests import Database

CSRF_HEADER = "X-CSRF-Token"


def get_cookie_name(request: Request) -> str:
    """Return a cookie name that includes the server's port.

    A browser shares cookies between ports, so two stacks on one host would otherwise overwrite each other's session.
    """
    return f"threadcred_{request.scope['server'][1]}"


def _authenticate_request(
    request: Request,
    connection: Database,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> Account:
    account, request.state.csrf = None, ""
    if bearer:
        account = store.get_account_by_token(connection, bearer.credentials)
    elif session_token := request.cookies.get(get_cookie_name(request)):
        account = store.get_account_by_session(connection, session_token)
        # A browser sends the cookie with a request from any page, but only same-origin pages can read this token.
        request.state.csrf = hmac.new(session_token.encode(), b"csrf", "sha256").hexdigest()
    if account is None:
        raise HTTPException(401, "Log in, or send a token.", {"WWW-Authenticate": "Bearer"})
    has_csrf_token = hmac.compare_digest(request.headers.get(CSRF_HEADER, "").encode(), request.state.csrf.encode())
    if not (bearer or request.method == "GET" or has_csrf_token):
        raise HTTPException(403, "This page is out of date. Reload it and try again.")
    request.state.account = account
    return account


CurrentAccount = Annotated[Account, Depends(_authenticate_request)]


def _require_role(role: Role) -> Callable[[Account], Account]:
    def check_role(account: CurrentAccount) -> Account:
        if account.role not in ("admin", role):
            raise HTTPException(403, f"This needs the role of {role}.")
        return account

    return check_role


REQUIRE_ADMIN, REQUIRE_REVIEWER, REQUIRE_MONITOR = (
    Depends(_require_role("admin")),
    Depends(_require_role("reviewer")),
    Depends(_require_role("monitor")),
)
Admin = Annotated[Account, REQUIRE_ADMIN]
Reviewer = Annotated[Account, REQUIRE_REVIEWER]
