import pytest

from cortexfs.memory import handoffs, lessons, notes
from cortexfs.memory.masking import MASK, mask
from cortexfs.memory.pack import pack

RANDOM = "q8Zr4Lm2Xv9Tb7Kd1Wn5Hy3Pc6Fs0Ja8Ue2G"
HEX = "9b1de4f07a3c48d2b6e5f1a09c7d3e84"


@pytest.mark.parametrize(
    "form,secret",
    [
        ("curl -H 'Authorization: Bearer {}' x", "abcdefghijkl"),
        ('-H "authorization: Basic {}"', "dXNlcjpwYXNz"),
        ("use bearer {} for it", RANDOM),
        ("my key is {}.", f"sk-ant-api03-{RANDOM}"),
        ("push with {}", f"ghp_{RANDOM}"),
        ("aws {}", "AKIA" + "IOSFODNN7EXAMPLE"),
        ("export AWS_SECRET_ACCESS_KEY={}", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY"),
        ("DB_PASSWORD={} make", "tunafish"),
        ("postgres://app:{}@db/shop", "p@ssword"),
        ("redis://:{}@db", "letmein"),
        ('{{"api_key": "{}"}}', RANDOM),
        ('{{\\"password\\": \\"{}\\"}}', "open sesame"),
        ("https://a.test/x?token={}&b=1", RANDOM),
        ("password: {}", "tunafish"),
        ("db:\n  password: |-\n    {}\n  port: 5432", "tunafish"),
        ("The password for staging is {}.", "hunter2"),
        ("I changed the password to {}", "123456"),
        ("the API key is {}", RANDOM),
        ("token={} x", RANDOM * 20),
        ("The password was changed to {}", "Tr0ub4dor&3x"),
        ("the admin password has been reset to {}", "hunter2"),
        ("DB_PASSWORD={} && make", "ab&cdefg"),
        ("<server><password>{}</password></server>", "tunafish"),
        ("docker login -u me -p {} registry", "tunafish"),
        ("redis-cli -h db -a {} ping", "tunafish"),
        ("login --password {}", "tunafish"),
        ("mysql -u root -p{} shop", "tunafish"),
        ("curl -u me:{} x", "tunafish"),
        ("Use this key: {}", HEX),
        ("Use this key {} for the weather service", HEX),
        ("here is the token for staging, {}.", HEX),
        ("{} is the API key", HEX),
        ("The key for Stripe is `{}`", "3f2a9c1e-8b7d-4a5f-8e3d-2c1b0a9f8e7d"),
        ("my password is {}", "correcthorsebatterystaple"),
        ("My password is {}, so log in.", "tunafish"),
        ("the wifi passphrase is {}.", "correct horse battery staple"),
        ("Log in as admin with password {} and look", "tunafish"),
        ("I changed my password to {}.", "tunafish"),
        ("the PIN is {}", "482193"),
        ("Das Passwort für Staging ist {}.", "hunter2"),
        ("DB_PASSWORT={}", "Tr0ub4dor&3x"),
        ("Le mot de passe est « {} »", "hunter2"),
        ('{{"contraseña": "{}"}}', "hunter2"),
        ("Пароль от базы: {}", "123456"),
        ("数据库密码是{}，别告诉别人", "p@ssw0rd"),
        ("パスワード：{}です", "hunter2"),
        ("비밀번호는 {}입니다", "hunter2"),
        ("jwt {}", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"),
        (
            "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
            f"{RANDOM}\n{RANDOM}",
        ),
    ],
)
def test_a_secret_is_masked_and_the_lines_stay(form, secret):
    masked = mask(text := form.format(secret))
    assert MASK in masked and secret[:5] not in masked and secret[-5:] not in masked
    assert masked.count("\n") == text.count("\n") and mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "The password is stored in the vault, and the token is rotated daily.",
        "token = next(tokens)\npassword = read_password()\nself.secret = secret",
        "def login(user, password: str, token=None):",
        "max_tokens=4096 API_KEY=$KEY password=${PASS} auth: true",
        "Commit 3f2a9c1e8b7d6a5f4e3d2c1b0a9f8e7d6c5b4a39 is on ssh://git@host:22/a.git",
        "The bearer token expires. sort_key = 'created_at'. The first pass is O(n).",
        "The password was changed to something longer. <password>${env.PW}</password>",
        "docker login -u me -p $PW; auth=a&b=c1234567",
        "Das Passwort liegt im Tresor. Staging nutzt postgres16.",
        "Passwort: /run/secrets/passwd1\nPasswortdatei: config2.yaml",
        "senha = base64decode(texto); wachtwoord=${DB_PW_01}",
        "密码使用argon2id加密。Le mot de passe est haché avec argon2id",
        "The password is wrong. My password is expired, and the password is required.",
        "The password is too short. If the password is incorrect, use the password manager.",
        "The password is case-sensitive. The password is hashed using bcrypt. The pin is bent.",
        f"The key change is in commit {HEX}. The cache key is {HEX}.",
        "The key is test_parses_utf8_base64_input, and the key file is keys/ed25519_2024_01.pub",
        "token_file: /run/secrets/token1 and sk-learn-compatible-api",
    ],
)
def test_prose_and_code_stay_as_they_are(text):
    assert mask(text) == text


def test_no_way_into_memory_lets_a_secret_reach_a_model(project):
    text = f"The heron's API_TOKEN={RANDOM}"
    assert notes.remember(project.scope, text).is_masked
    handoffs.write(project.scope, [], [text], [], text)
    lessons.propose(project.scope, f"{text} again", [text], False)
    lessons.teach(project.scope, text, text, False)
    notes.add_preferences(str(project.home), text)
    project.ok(f"! grep -r {RANDOM} {project.store}")
    project.put("note/typed.md", f"{text} was typed")
    made = pack(project.scope, "heron", 900).text
    assert "was typed" in made and RANDOM not in made + project.ok("tsh memory.read typed")
