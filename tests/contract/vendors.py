"""A loopback stand-in for the vendors' own hosts, so that a CLI runs on its default provider and subscription login.

The CLIs reach it as their HTTPS proxy. It answers every request itself, and forwards none.
"""

import base64
import json
import ssl
import subprocess
import time
from compression import zstd
from urllib.parse import parse_qsl

from tests.model_server import Handler, ModelServer
from tests.world import write

HOSTS = ["api.anthropic.com", "platform.claude.com", "chatgpt.com", "*.openai.com", "*.googleapis.com"]
HOSTS += ["api.deepseek.com", "ai-gateway.vercel.sh", "*.x.ai", "*.grok.com"]
DAY = 86_400
SCOPE = {"scope": "user:inference"}
XAI, XAI_CLIENT = "https://auth.x.ai", "b1a00492-073a-47ea-816f-4c329264a828"
WORKSPACE = {"id": "account", "workspace_backend_origin": "https://chatgpt.com"}
PAGES = {
    "/backend-api/wham/accounts/check": {"accounts": [WORKSPACE | {"account_routing_override": "NO_CONSTRAINT"}]},
    "/tokeninfo": {"expires_in": DAY, "scope": "all"},
    "/v1internal:loadCodeAssist": {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "project"},
    "/.well-known/openid-configuration": {
        "issuer": XAI,
        "authorization_endpoint": f"{XAI}/authorize",
        "token_endpoint": f"{XAI}/token",
    },
}


def make_certificates(folder):
    def openssl(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        argv = ["openssl", "req", "-x509", *key, "-out", f"{name}.pem", "-subj", f"/CN={name}", *options]
        subprocess.run(argv, cwd=folder, check=True, capture_output=True)

    names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in HOSTS)
    openssl("ca")
    openssl("site", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", names, "-addext", "basicConstraints=CA:FALSE")


def jwt(seconds_left, name):
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account", "chatgpt_user_id": "user"}
    claims = {"exp": int(time.time() + seconds_left), "jti": name, "https://api.openai.com/auth": account}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def log_in(world, cli, seconds_left=DAY):
    """Stores a subscription's login as that CLI does, and returns its file."""
    access, expires = jwt(seconds_left, "stored"), int((time.time() + seconds_left) * 1000)
    claude = {"accessToken": access, "refreshToken": "refresh-0", "expiresAt": expires, "subscriptionType": "max"}
    codex = {"id_token": access, "access_token": access, "refresh_token": "refresh-0", "account_id": "account"}
    opencode = {"type": "oauth", "access": access, "refresh": "refresh-0", "expires": expires, "accountId": "account"}
    gemini = {"access_token": access, "refresh_token": "refresh-0", "expiry_date": expires, "token_type": "Bearer"}
    grok = {"key": access, "auth_mode": "oidc", "refresh_token": "refresh-0", "user_id": "user", "oidc_issuer": XAI}
    grok |= {"oidc_client_id": XAI_CLIENT, "create_time": "2026-01-01T00:00:00Z"}
    grok["expires_at"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(expires / 1000))
    if cli == "gemini":
        write(world.home / ".gemini/settings.json", '{"security": {"auth": {"selectedType": "oauth-personal"}}}')
    path, login = {
        "grok": (".grok/auth.json", {f"{XAI}::{XAI_CLIENT}": grok}),
        "claude": (".claude/.credentials.json", {"claudeAiOauth": claude | {"scopes": ["user:inference"]}}),
        "codex": (".codex/auth.json", {"tokens": codex, "last_refresh": "2026-01-01T00:00:00Z"}),
        "opencode": (".local/share/opencode/auth.json", {"openai": opencode}),
        "gemini": (".gemini/oauth_creds.json", gemini),
    }[cli]
    return write(world.home / path, json.dumps(login))


class VendorHandler(Handler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        try:
            with self.server.tls.wrap_socket(self.connection, server_side=True) as secured:
                VendorHandler(secured, self.client_address, self.server)
                secured.unwrap()  # or Codex takes the end of a body for a broken connection
        except OSError:  # a host that the certificate does not name, or a client that was stopped
            return

    def answer(self, status, body):
        encoded = json.dumps(body).encode()
        self.begin(status, "application/json", {"content-length": str(len(encoded))})
        self.wfile.write(encoded)

    def do_GET(self):
        if self.headers.get("upgrade"):
            self.protocol_version = "HTTP/1.1"  # or a WebSocket client never reads the status
            return self.answer(self.server.upgrade_status, {})
        page = self.server.pages.get(self.path.split("?")[0])
        self.answer(404 if page is None else 200, page or {})

    def do_POST(self):
        if self.path.endswith("/token"):
            return self.refresh(self.read_body().decode())
        if self.headers.get("authorization") in self.server.revoked:
            self.read_body()
            return self.answer(401, {"error": {"code": "token_expired", "message": "The token has expired."}})
        super().do_POST()

    def read_body(self):
        body = super().read_body()
        # Codex compresses for its own backend.
        return zstd.decompress(body) if self.headers.get("content-encoding") == "zstd" else body

    def refresh(self, body):
        """A refresh token works once, and is spent before the reply leaves."""
        server, token = self.server, (json.loads(body) if body[0] == "{" else dict(parse_qsl(body)))["refresh_token"]
        with server.lock:
            is_spent = token in server.refreshes
            server.refreshes.append(token)
        if is_spent:
            return self.answer(401, {"error": {"code": "refresh_token_reused", "message": "Already used."}})
        server.closing.wait(server.refresh_seconds)
        access = jwt(DAY, "refreshed")
        self.answer(
            200, {"access_token": access, "id_token": access, "refresh_token": "refresh-1", "expires_in": DAY} | SCOPE
        )


class Vendors(ModelServer):
    def __init__(self, certificates):
        super().__init__()
        self.RequestHandlerClass = VendorHandler
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificates / "site.pem", certificates / "site.key")
        self.env = dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(certificates / "ca.pem"))
        self.env["HTTPS_PROXY"] = self.url
        self.pages = dict(PAGES)
        self.upgrade_status, self.refresh_seconds = 426, 0
        self.refreshes, self.revoked = [], []
