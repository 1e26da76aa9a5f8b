"""OAuth for a server at a URL. The SDK runs the protocol, and this module says where tokens live.

`ctx mcp login` gets the tokens. After that only the bridge reads and renews them, in the server's
sandbox. The SDK files a token under the server's exact URL, so it is never sent to another.
"""

import json
import os

from mcp.client import oauth

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.text import one_line
from cortexfs.host import files
from cortexfs.mcp.client.server_definition import (
    LOGIN_FILE,
    LOGIN_NEEDED,
    ServerDefinition,
    read_login,
    with_keys,
)

# A client that was registered by hand has a fixed redirect address.
REDIRECT_URI = "http://127.0.0.1:61081/callback"


def user_auth(
    server: ServerDefinition,
    keys: dict[str, str],
    folder: str,
    *,
    issuer: str = "",
    may_ask: bool = False,
) -> oauth.UserAuth:
    """Return what adds the stored token to requests. With `may_ask`, it can open a browser."""
    url, client = with_keys(server.url, keys), None
    if server.client_id and (issuer := issuer or read_login(server, folder).get("issuer", "")):
        secret = with_keys(server.client_secret, keys) or None
        client = oauth.RegisteredClient(
            issuer=issuer, client_id=server.client_id, client_secret=secret
        )
    settings = oauth.ServerSettings(
        client=client,
        scopes=server.scopes or None,
        redirect_uri=REDIRECT_URI if client else None,
        allow_fixed_redirect_uri=bool(client),
    )
    app = oauth.OAuthApp(
        "CortexFS",
        store=oauth.FileOAuthStore(folder, encryption_key=None),
        server_settings={url: settings},
        authorization_handler=oauth.authorize_in_browser if may_ask else None,
    )
    return app.auth(url, user_id="local")


def failure(name: str, error: oauth.OAuthError) -> CtxError:
    """Return the error to show for one of the SDK's."""
    if isinstance(error, oauth.AuthorizationRequiredError):
        if error.reason == "insufficient_scope":
            scopes = one_line(" ".join(error.challenge.scopes if error.challenge else ()))
            cause = f"your login to the MCP server {name} lacks a scope: {scopes}"
            return CtxError("EACCES", cause, "add the server again, with --scope for each scope")
        cause = f"the MCP server {name} needs a login"
        return CtxError(LOGIN_NEEDED, cause, f"log in: ctx mcp login {name}")
    if isinstance(error, oauth.PreRegistrationRequiredError):
        remedy = f"register one with the redirect URI {REDIRECT_URI}, and give --client-id"
        return CtxError("EACCES", f"{name} takes only OAuth clients that it knows", remedy)
    cause = f"the login to {name} failed: {one_line(str(error), 500)}"
    if isinstance(error, oauth.OAuthUnavailableError):
        return CtxError("ECONNREFUSED", cause, "try again later")
    return CtxError("EACCES", cause, "try again, or if the server takes a key, add it with --key")


async def log_in(server: ServerDefinition, keys: dict[str, str], folder: str) -> None:
    """Send the user to the server's login page, and store the tokens that come back."""
    if not server.may_log_in:
        raise invalid(f"{server.name} has a command or a key", "only a server at a URL has a login")
    os.makedirs(folder, 0o700, exist_ok=True)
    try:
        found = (await user_auth(server, keys, folder).discover()).authorization_server
        await user_auth(server, keys, folder, issuer=found.issuer, may_ask=True).authorize()
    except oauth.OAuthError as error:
        raise failure(server.name, error) from None
    # This opens the issuer's hosts to the bridge, so the user must have logged in there first.
    login = {"server": server.url, "issuer": found.issuer, "token_endpoint": found.token_endpoint}
    files.replace(f"{folder}/{LOGIN_FILE}", json.dumps(login).encode(), durable=True, mode=0o600)


async def log_out(server: ServerDefinition, keys: dict[str, str], folder: str) -> bool:
    """Delete the tokens. Return whether their issuer has revoked them too."""
    try:
        return await user_auth(server, keys, folder).delete_tokens()
    except oauth.OAuthError as error:
        raise failure(server.name, error) from None
