"""What a secret looks like: the words in its name, token shapes, logins in URLs, and file names.

Every word and shape belongs here, so that all callers know it. A caller chooses only how sure it
must be: dropping a variable costs little, while masking a word of a note costs more.

`ctx run` imports this module as it starts, so patterns are kept as text and compiled on first use.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

# A name that ends in one of these holds a secret, whatever the value looks like.
CERTAIN_WORDS = (
    "token", "secret", "password", "passwd", "passphrase", "passcode", "credential",
    "authorization", "authident", "storepass", "keypass",
)  # fmt: skip
# These are also parts of ordinary words, as in `bypass`, so they count only as whole words.
CERTAIN_SHORT_WORDS = ("auth", "pass", "pwd", "pw", "psk", "creds")
# The words that make `key` certain, as in `api_key`.
KEY_KINDS = ("api", "access", "account", "secret", "private", "signing", "encryption", "license")
# These name ordinary settings too, as in `session.cookie=strict`, so the value decides.
DOUBTFUL_WORDS = ("key", "cookie", "bearer", "webhook", "signature", "connectionstr")
DOUBTFUL_SHORT_WORDS = ("pat", "pin", "otp", "jwt", "dsn", "sig", "ident")
LONG_WORDS = (*CERTAIN_WORDS, *DOUBTFUL_WORDS)
SHORT_WORDS = (*CERTAIN_SHORT_WORDS, *DOUBTFUL_SHORT_WORDS)
# In a sentence, what follows one of these may be a secret although it is made of plain words.
SPOKEN_PASSWORD_WORDS = ("password", "passwd", "passphrase", "passcode", "pw", "pin")
# "Password" in other languages. A stem stands for its inflected forms.
FOREIGN_PASSWORD_WORDS = (
    "passwort", "kennwort", "wachtwoord", "mot de passe", "contraseña", "contrasena", "senha",
    "lösenord", "passord", "adgangskode", "salasana", "hasło", "heslo", "jelszó", "şifre",
    "парол", "密码", "密碼", "口令", "パスワード", "비밀번호",
)  # fmt: skip

# In camel case, `Auth` mostly names a method, as in `transparentAuth=disabled`.
_WORD_START = r"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])(?!Auth)))"
# Testing the first letter spares most positions in a text the other tests.
_INITIALS = "".join(sorted({word[0] for word in CERTAIN_WORDS + CERTAIN_SHORT_WORDS + KEY_KINDS}))
CERTAIN_NAME = (
    rf"(?=[{_INITIALS}])(?:{'|'.join(CERTAIN_WORDS)}|credentials"
    rf"|(?:{'|'.join(KEY_KINDS)})[ _.-]?key|{_WORD_START}(?:{'|'.join(CERTAIN_SHORT_WORDS)}))"
)
"""The end of a name that certainly holds a secret. Match it without regard to case."""

# A name that has one of these is about a secret or a key, and does not hold one.
_PUBLIC_KEY = r"(?:cache|sort|public|pub|gpg|hot|foreign|partition|routing|idempotency)key"
_DESCRIBING_WORDS = (
    "file", "path", "dir", "id", "name", "type", "alias", "algorithm", "alg", "version", "format",
    "method", "mode", "provider", "helper", "domain", "host", "server", "endpoint", "user",
    "encoding", "class", "prefix", "size", "length", "limit", "timeout", "ttl", "age", "expiry",
    "limits", "filter",
)  # fmt: skip
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_LONGEST_NAME = 80
# A variable, a path, a placeholder, a call or an attribute.
_REFERENCE = r"[$<{%(\[*~]|\.{0,2}/|file:|[A-Za-z_][\w.]*[(\[]|[a-z_]+(?:\.[a-z_]+\d{0,5})+$"
_CAMEL_CASE = r"[a-z]*(?:[A-Z]+[a-z]{3,})*[A-Z]*"

# Each shape is how a token starts, and a pattern for what follows.
_CERTAIN_TOKENS = (
    (("AKIA", "ASIA"), r"[0-9A-Z]{16}"),
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), r"\w{30}"),
    (("sk-",), r"(?!ecdsa-|ssh-)[\w-]{24}"),  # OpenSSH has key types that start so.
    (("sk_live_", "rk_live_"), r"\w{16}"),
    (("xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "glpat-"), r"[\w-]{20}"),
    (("AIza",), r"[\w-]{35}"),
)
_LIKELY_TOKENS = (
    (("npm_", "hf_", "gsk_", "whsec_", "sk_test_", "dop_v1_", "shpat_"), r"[A-Za-z0-9]{24}"),
    (("pypi-AgE",), r"[\w-]{20}"),
    (("xai-", "xapp-", "sk-"), r"(?!ecdsa-|ssh-)(?=[a-z-]{0,16}[A-Z\d])[\w-]{16}"),
    (("ya29.", "hvs.", "SG."), r"[\w.-]{20}"),
    (("eyJ",), r"[\w-]{8,2000}\.[\w-]{8,}\."),
)


def _any_of(shapes: tuple[tuple[tuple[str, ...], str], ...]) -> str:
    choices = (f"(?:{'|'.join(starts).replace('.', '[.]')}){rest}" for starts, rest in shapes)
    return rf"\b(?:{'|'.join(choices)})"


TOKEN = _any_of(_CERTAIN_TOKENS + _LIKELY_TOKENS)
TOKEN_STARTS = tuple(start for starts, _ in _CERTAIN_TOKENS + _LIKELY_TOKENS for start in starts)
PRIVATE_KEY = r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY"
# A manual shows a key's first line. Only a real one goes on with a body.
_WHOLE_KEY = (
    rf"(?m){PRIVATE_KEY}[A-Z ]{{0,10}}-----(?>(?:\s|\\[rn]|[\w-]{{1,20}}: [^\n]{{0,80}}\n){{1,40}})"
    r"[A-Za-z0-9+/]{40}|^PuTTY-User-Key-File-\d|^AGE-SECRET-KEY-1[A-Z0-9]{50}"
    r"|client-key-data\"?: *\"?[A-Za-z0-9+/]{40}"
)
_KEY_SIGNS = ("PRIVATE KEY", "PuTTY-", "AGE-SECRET", "client-key-data")
# How PKCS #8, PKCS #1 and SEC 1 start in DER, once the NUL bytes are dropped.
_BINARY_KEY = rb"(?s)0(?:\x81.|\x82..?|[ -~])\x02\x01(?:0.\x06|\x02[\x81\x82]|\x01\x04[ 0B])"
# These fields are written by a program that stores a login or a state.
_STORED_LOGIN = (
    r'"(?:refresh_token|client_secret)": *"[\w./+~-]{20}|"terraform_version":[^{]{0,200}"lineage"'
    r"|aws_secret_access_key *= *[\w/+]{40}"
)
WEBHOOK = r"(?:hooks\.slack\.com/services|/api/webhooks)/(?P<value>[\w/-]{20,})"
AUTHORIZATION_SCHEME = r"(?:Bearer|Basic|Token|ApiKey)"

URL_PASSWORD = r"://[^/\s@:]*:([^/\s@]+)@"
_URL_LOGIN = r"""(?<=://)[^\s/"':]*:[^\s/"']*@"""
_URL_USER = r"""(?:(?<=http://)|(?<=https://))[^\s/"':]+@"""
_URL_TOKEN = r"""https?://(?:gh[a-z]_|github_pat_|glpat-|[^\s/"':]{20})[^\s/"':]*@"""
_URL_PARAMETER = r"""(?<=[?&])([\w.-]+)=([^\s&"']+)"""

_DATA_FILE = r"(\.(json|jsonl|ya?ml|toml|ini|txt|csv|xml|db))?"
_SECRET_FILE = (
    rf"(.*[._-])?(credentials?|secrets?|passwords?|tokens?|netrc|pgpass){_DATA_FILE}"
    r"|\.env(\..*)?|\.envrc|.*\.(key|p12|pfx|keytab|kdbx|tfstate)|id_(rsa|dsa|ecdsa|ed25519)(_sk)?"
    r"|\.(ssh|gnupg|aws|azure|kube|docker|password-store)|keyrings"
)
# Among a program's files these hold logins. Among documents they are ordinary names.
_LOGIN_FILE = rf"(.*[._-])?(auth|history){_DATA_FILE}"
# These may also hold only what is public, such as the certificates that a build needs.
_DOUBTFUL_FILE = r"id_(rsa|dsa|ecdsa|ed25519).*|.*\.(pem|jks|keystore|env|tfvars)"


def name_words(name: str) -> list[str]:
    """Split a name in any style, such as `apiKey`, `API_KEY` or `api.key`, into its words."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


@lru_cache(1024)
def is_secret_name(name: str) -> bool:
    """Whether a setting's name has a secret's word, certain or doubtful, in any place."""
    words = name_words(name)
    joined = "".join(words)
    if not words or words[-1] in _DESCRIBING_WORDS or re.search(_PUBLIC_KEY, joined):
        return False
    if "connectionstr" in joined:
        return True
    return any(
        word in SHORT_WORDS or word.endswith((*LONG_WORDS, "credentials", "cookies", "keys"))
        for word in words
    )


_ALGORITHM = r"(?i)(?:sha|aes|rsa|poly|chacha|ed|secp|nistp|blake|ripemd)\d{1,5}(?:[a-z]\d?)?"


def _is_random(run: str) -> bool:
    """Whether a run of letters and digits is neither a word nor a small number."""
    if not run.isalpha():
        return len(run) >= 6 and not re.fullmatch(_ALGORITHM, run)
    if run.islower() or run.isupper():
        return len(run) >= 16
    return len(run) >= 12 and not re.fullmatch(_CAMEL_CASE, run)


def is_secret_setting(name: str, value: str) -> bool:
    """Whether a name suggests a secret and the value looks like one, as `v1` or `strict` do not."""
    if not is_secret_name(name):
        return False
    # Base64 can start with a slash, as a path does.
    if re.match(_REFERENCE, value) and not re.match(r"/(?=\S*[A-Z])[^\W_]{20}", value):
        return False
    words = name_words(name)
    if value.isdigit() and words[-1] in ("pin", "otp"):
        return len(value) >= 4
    runs = re.findall(r"[A-Za-z0-9]+", value)
    # Every table has a `key`, and many addresses have a part such as `v1beta`.
    # Several words are a rule or a list, such as the ciphers of Java's `keyLimits`.
    if words == ["key"] or "://" in value or len(value.split()) > 2:
        return any(len(run) >= 12 and _is_random(run) for run in runs)
    return re.search(r"\w[!#$%^*]\w", value) is not None or any(map(_is_random, runs))


def named_values(text: str) -> Iterator[tuple[str, int]]:
    """Yield each name that suggests a secret and is given a value, and where that value starts.

    It reads `name=value`, `name: value` and `<name>value`. A value starts after its opening quote.
    """
    for link in re.finditer(r"""[=:>][ \t]*+\\?["'`]?(?=[^\s=:>])""", text):
        before = text[max(0, link.start() - _LONGEST_NAME) : link.start()].rstrip(" \t\"'\\")
        start = len(before.rstrip(_NAME_CHARACTERS))
        is_assigned = link[0][0] != ">" or before[:start].endswith("<")
        if is_assigned and is_secret_name(before[start:]):
            yield before[start:], link.end()


def holds_token(text: str) -> bool:
    """Whether text has a private key, a webhook's address, or a token of a known shape."""
    if "PRIVATE KEY" in text and re.search(PRIVATE_KEY, text):
        return True
    if "hooks" in text and re.search(WEBHOOK, text):
        return True
    return any(start in text for start in TOKEN_STARTS) and re.search(TOKEN, text) is not None


def holds_certain_token(text: str) -> bool:
    """Like `holds_token`, but without the shapes that manuals often show as examples."""
    return re.search(f"{PRIVATE_KEY}|{_any_of(_CERTAIN_TOKENS)}", text) is not None


def holds_key(text: str) -> bool:
    """Whether text has a private key with its body, or is a binary one without its NUL bytes."""
    if text.startswith("0") and re.match(_BINARY_KEY, text[:12].encode(errors="surrogateescape")):
        return True
    return any(sign in text for sign in _KEY_SIGNS) and re.search(_WHOLE_KEY, text) is not None


def holds_stored_login(text: str) -> bool:
    return re.search(_STORED_LOGIN, text) is not None


def looks_random(word: str) -> bool:
    """Whether a word is long and mixes letters and digits, as a token of an unknown shape does."""
    return len(word) >= 16 and not word.isalpha() and not word.isdigit()


def public_url(url: str) -> str:
    """Return a URL without its user, password and query, or "" if its path seems to be a token."""
    scheme, separator, rest = url.partition("://") if "://" in url else ("", "", url)
    # A password may hold an unescaped slash. After a host, `/@` starts an npm scope.
    _, colon, port = rest.partition("/")[0].rpartition("@")[2].rpartition("]")[2].partition(":")
    at = (rest if colon and not port.isdigit() else rest.replace("/@", "//")).rfind("@")
    rest = rest[at + 1 :].partition("?")[0]
    path = rest.partition("/")[2]
    return "" if any(map(looks_random, split_at_punctuation(path))) else scheme + separator + rest


_PUNCTUATION = dict.fromkeys(b"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~", " ")


def split_at_punctuation(text: str) -> list[str]:
    return text.translate(_PUNCTUATION).split()


def _public_parameter(found: re.Match[str]) -> str:
    is_certain = re.search(f"(?i){CERTAIN_NAME}$", found[1])
    return "" if is_certain or is_secret_setting(found[1], found[2]) else found[0]


def _without_passwords(text: str) -> str:
    return re.sub(_URL_PARAMETER, _public_parameter, re.sub(_URL_LOGIN, "", text))


def without_login(text: str) -> str:
    """Remove the user, password and token from each URL. An ssh URL keeps its user."""
    return re.sub(_URL_USER, "", _without_passwords(text))


def has_login(text: str) -> bool:
    """Whether a URL holds a password, or a token in its query or in place of the user's name."""
    return _without_passwords(text) != text or re.search(_URL_TOKEN, text) is not None


def is_credential_name(name: str) -> bool:
    """Whether a program's file or folder of this name is made for keeping credentials."""
    return re.fullmatch(f"(?i){_SECRET_FILE}|{_LOGIN_FILE}", name) is not None


def is_secret_document(name: str) -> bool:
    """Whether a file of this name, found among documents, may hold a credential."""
    return re.fullmatch(f"(?i){_SECRET_FILE}|{_DOUBTFUL_FILE}", name) is not None
