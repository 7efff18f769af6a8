"""A provider's URL and credentials. Only the environment gives them, and only this holds them."""

import os
import re
from base64 import b64encode
from urllib.parse import quote, unquote, urlsplit

from wmbench.models.api.errors import SetupError

OPENAI_URL = "https://api.openai.com/v1"
LONG_SECRET = 12
"""A shorter key, such as "none" for a local server, may be a word of an honest reply."""


class Endpoint:
    def __init__(self, provider: str) -> None:
        prefix = provider.upper().replace("-", "_")
        self.is_openai = prefix == "OPENAI"
        self.url_variable, self.key_variable = f"{prefix}_BASE_URL", f"{prefix}_API_KEY"
        given = os.environ.get(self.url_variable, "").strip()
        if not (given or self.is_openai):
            raise SetupError(
                f"set {self.url_variable} to the URL of the server '{provider}', "
                "such as http://localhost:8000/v1"
            )
        if not _is_plain_url(given := given or OPENAI_URL):
            raise SetupError(
                f"{self.url_variable} must be an http or https URL with no query, "
                "such as http://localhost:8000/v1"
            )
        parts = urlsplit(given)
        login, _, self.host = parts.netloc.rpartition("@")
        self.url = f"{parts.scheme}://{self.host}{parts.path.rstrip('/')}"
        """Without credentials."""

        key = os.environ.get(self.key_variable, "").strip()
        if not re.fullmatch(r"[!-~]*", key):  # the HTTP library would quote it in its error
            raise SetupError(f"{self.key_variable} holds a character that no key has")
        if key and login:
            raise SetupError(
                f"{self.url_variable} holds a login and {self.key_variable} a key; "
                "a request carries only one"
            )
        user, _, password = map(unquote, login.partition(":"))
        basic = b64encode(f"{user}:{password}".encode()).decode() if login else ""
        self.authorization = f"Bearer {key}" if key else f"Basic {basic}" if login else None
        secrets = {form for s in (key, basic, user, password) if s for form in (s, quote(s, ""))}
        self._secrets = sorted(secrets, key=len, reverse=True)

    def foreign_headers(self) -> list[str]:
        """What the openai client would take from OpenAI's variables and send to any server."""
        if self.is_openai:
            return []
        custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
        names = [line.partition(":")[0].strip() for line in custom if ":" in line]
        return ["OpenAI-Organization", "OpenAI-Project", *names]

    def redact(self, text: str, shortest: int = 1) -> str:
        for secret in self._secrets:
            if len(secret) >= LONG_SECRET:
                text = text.replace(secret, "[secret]")
            elif len(secret) >= shortest:
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[secret]", text)
        return text


def _is_plain_url(url: str) -> bool:
    """HTTP libraries log a query, and a password with a bare slash would be read as the path."""
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(is_web) and "@" not in parts.path and not re.search(r"[?#\s]", url)
