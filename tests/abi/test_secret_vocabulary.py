"""One table of secrets and harmless settings, against everything that looks for secrets."""

import pytest

from cortexfs.abi import secret_vocabulary
from cortexfs.abi.controls import AgentFile
from cortexfs.build_variables import for_builds
from cortexfs.mcp.install import secret_detection
from cortexfs.memory.masking import mask
from cortexfs.memory.sources import holds_secret
from cortexfs.sandbox.workspace import credentials
from cortexfs.sandbox.workspace.search import hiding_line

VALUE = "Zq7rT2mXw9Lk"
LONG = "q8Zr4Lm2Xv9Tb7Kd1Wn5Hy3Pc6Fs0Ja8Ue2G"
NAMES = [
    *(f"service.{word}" for word in secret_vocabulary.LONG_WORDS + secret_vocabulary.SHORT_WORDS),
    *("openai.key", "github.pat", "session.cookie", "GITHUB_PAT", "githubPat", "smtpPass"),
    *("key", "basicAuth"),
    *("apikey", "OPENAI_KEY_2", "SECRET_KEY_BASE", "token.github", "db.password.prod"),
    *("DB_CONNECTION_STRING", "SLACK_WEBHOOK_URL", "aws.credentials", "X-Api-Key"),
]
TOKENS = [
    *(f"{start}{LONG}" for start in ("ghp_", "github_pat_", "glpat-", "sk-ant-", "xoxb-", "AIza")),
    *(f"{start}{LONG}" for start in ("npm_", "hf_", "xai-", "pypi-AgE", "hvs.", "sk_live_")),
    "AKIA" + "IOSFODNN7EXAMPLE",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
]
SECRETS = [
    *((name, VALUE, VALUE) for name in NAMES),
    *(("plain", token, token) for token in TOKENS),
    ("stripe.key", "3f2a9c1e-8b7d-6a5f-4e3d-2c1b0a9f8e7d", "3f2a9c1e"),
    ("mail.key", "qzrtmxwlkvbnhjdp", "qzrtmxwlkvbnhjdp"),
    ("card.pin", "4821", "4821"),
    ("session.cookie", f"sid={VALUE}", VALUE),
    ("mirror", f"https://me:{VALUE}@host.example/simple", VALUE),
    ("mirror", f"https://host.example/simple?api_key={VALUE}", VALUE),
]
HARMLESS = [
    ("PATH", "/usr/lib/python3/bin:/bin"),
    ("compat", "python311"),
    ("author", "someone1984"),
    ("pattern", "sha256sum"),
    ("passive", "localhost6"),
    ("mirror", "https://host.example/simple"),
    ("org.gradle.jvmargs", "-Xmx2048m"),
    ("algorithms", "sk-ecdsa-sha2-nistp256"),
]
# Those who pay little for a mistake go by the name alone, and hold these back too.
HARMLESS_WITH_A_SECRET_WORD = [
    ("cache.key", "v1"),
    ("insecure-sig", "DSA-SHA224"),
    ("jceks.key.serialFilter", "java.base/java.security.KeyRep$Type"),
    ("jdk.tls.keyLimits", "ChaCha20-Poly1305 KeyUpdate 2^37"),
    ("cache.key", "ubuntu2204-gradle"),
    ("sort.key", "created_at"),
    ("sonar.projectKey", "com.example:shop"),
    ("signing.keyId", "24875D73"),
    ("session.cookie", "strict"),
    ("session.cookie.name", "JSESSIONID2"),
    ("ssl.key", "/etc/ssl/server01.key"),
    ("openai.key", "${OPENAI_KEY_2024}"),
    ("max_tokens", "128000"),
    ("tokenizer", "cl100k_base"),
    ("pin", "1.24.3"),
    ("key", "ctrl+f12"),
    ("key1", "value1"),
    ("ntlm.transparentAuth", "disabled"),
    ("token_url", "https://login.example/v1beta/exchange"),
]


def in_a_variable(name, value):
    return for_builds({"GRADLE_OPTS": f"--{name}={value}"}).get("GRADLE_OPTS", "")


def in_an_mcp_setting(name, value):
    return "" if secret_detection.in_setting(name, value) else value


def in_gradle_properties(name, value):
    return credentials.settings_to_show("gradle.properties", f"{name}={value}\n")


def in_toml(name, value):
    return credentials.settings_to_show("bunfig.toml", f'{name} = "{value}"\n')


def in_json(name, value):
    return credentials.settings_to_show("a.tfvars.json", f'{{"{name}": "{value}"}}')


def in_xml(name, value):
    return credentials.settings_to_show(".m2/settings.xml", f"<{name}>{value}</{name}>")


def in_git_config(name, value):
    name = name.replace(".", "-").replace("_", "-")
    return credentials.git_file_to_show(".git/config", f"[own]\n\t{name} = {value}\n")


def in_a_note(name, value):
    return mask(f"Set {name}={value} and run it.")


def in_a_note_as_json(name, value):
    return mask(f'{{"{name}": "{value}"}}')


BY_VALUE = [
    *(in_gradle_properties, in_toml, in_json, in_xml, in_git_config),
    *(in_a_note, in_a_note_as_json),
]
CALLERS = [in_a_variable, in_an_mcp_setting, *BY_VALUE]


@pytest.mark.parametrize("shown", CALLERS)
def test_no_caller_shows_a_secret(shown):
    assert [(name, value) for name, value, secret in SECRETS if secret in shown(name, value)] == []


@pytest.mark.parametrize("shown", CALLERS)
def test_every_caller_shows_a_harmless_setting(shown):
    assert [(name, value) for name, value in HARMLESS if value not in shown(name, value)] == []


@pytest.mark.parametrize("shown", BY_VALUE)
def test_a_doubtful_name_alone_blanks_nothing(shown):
    settings = HARMLESS_WITH_A_SECRET_WORD
    assert [(name, value) for name, value in settings if value not in shown(name, value)] == []


def test_the_other_settings_of_a_file_stay():
    text = "cache.key=v1\r\nopenai.key={}\r\njvmargs=-Xmx1g -Dgithub.pat={}\r\nlast=1\r\n"
    shown = credentials.settings_to_show("gradle.properties", text.format(VALUE, VALUE))
    assert shown == text.format("", "")


def test_the_name_of_a_signing_key_stays_in_a_git_config():
    assert "24875D73A1B2" in in_git_config("signingkey", "24875D73A1B2")


@pytest.mark.parametrize(
    "name",
    [".env", ".env.prod", ".netrc", ".pgpass", ".git-credentials", "id_ed25519_sk", "tls.key"],
)
def test_every_caller_knows_a_file_of_secrets(name):
    assert secret_vocabulary.is_credential_name(name)
    assert holds_secret(f"docs/{name}", "")
    assert hiding_line((AgentFile.hide.parse(AgentFile.hide.default),), name)


@pytest.mark.parametrize("name", ["tokenizer.json", "secrets.md", "keyboard.txt", "environment"])
def test_no_caller_takes_an_ordinary_file_for_secrets(name):
    assert not secret_vocabulary.is_credential_name(name)
    assert not holds_secret(f"docs/{name}", "")
