import pytest

from cortexfs.abi.command_prefixes import is_covered, mentions, prefixes_of


@pytest.mark.parametrize(
    ("command", "prefixes"),
    [
        ("pytest -q tests/a.py", ["pytest"]),
        ("git status --short", ["git status"]),
        ("cd web && npm run test:unit 2>&1 | tail -5", ["cd web", "npm run test:unit", "tail"]),
        (".venv/bin/python -m pytest -k 'a or b'", [".venv/bin/python -m pytest"]),
        ("sh scripts/go.sh now", ["sh scripts/go.sh"]),
        ("python -c 'import os'", []),
        ("uv run --with x y", []),
        ("uv run env x", []),
        ("timeout 5 pytest", []),
        ("A=b pytest", []),
        ("bash", []),
        ("uv run python -m pytest -q", ["uv run python -m pytest"]),
        ("poetry run python tool.py x", ["poetry run python tool.py"]),
        ("uv run python -c 'import os'", []),
        ("npm exec bash", []),
        ("npx node x.js", ["npx node x.js"]),
        ("git --no-pager log", []),
        ("git", []),
        ("uv tool run ruff check", ["uv tool run ruff"]),
        ("python -m pip list", ["python -m pip list"]),
        ("find . -name '*.py'", ["find"]),
        ("ruff check .", ["ruff check"]),
        *((f"{wrapper} -x pytest", []) for wrapper in ("setsid", "stdbuf", "ssh", "awk", "hash")),
        ("grep ';' a '|' \">\" | wc", ["grep", "wc"]),
        ("", []),
    ],
)
def test_a_prefix_names_the_program_and_what_it_is_to_do(command, prefixes):
    assert [" ".join(prefix) for prefix in prefixes_of(command)] == prefixes
    assert is_covered(command, set(prefixes_of(command))) == bool(prefixes)


@pytest.mark.parametrize(
    "command",
    [
        *(f"git status{rest}" for rest in ("; rm x", "&&rm x", " | sh", " & rm x", "\nrm x", "es")),
        *(f"git status {rest}" for rest in ("$(rm x)", "`rm x`", "> x", "<(rm x)", "|& sh", "'")),
        *(f"git status {rest}" for rest in ("\\'; rm x; \\'", "# '\nrm x # '", ">/dev/null/../x")),
        *("git push", "(git status)", "PATH=. git status", "git status\rrm x", "git status;;rm x"),
    ],
)
def test_an_approved_prefix_lets_nothing_else_run(command):
    assert is_covered("git status -s >/dev/null", {("git", "status")})
    assert not is_covered(command, {("git", "status")})


@pytest.mark.parametrize(
    "command",
    [
        *(f"find . {flag} rm x ';'" for flag in ("-exec", "'-execdir'", "-ok", "-{exec,ok}")),
        *("find . -delete", "find . -fprint x", "find *", "printf -v PATH .", "printf -vPATH ."),
        *("';' git status", "\u2003git status", "git ';' status", "git 2>&1'' status"),
    ],
)
def test_arguments_and_quotes_do_not_turn_a_prefix_into_another_command(command):
    approved = {("git", "status"), ("find",), ("printf",)}
    assert is_covered("find . -name '*.py' | printf x; git status", approved)
    assert not is_covered(command, approved)


@pytest.mark.parametrize(
    ("line", "prefix", "is_found"),
    [
        ("cd a && /usr/bin/git -C b push origin", "git push", True),
        ("echo $(env A=1 git 'push')", "git push", True),
        ('sh -c "git \\\n push"', "git push", True),
        ("git push origin main --force", "git push --force", True),
        ("git push origin main", "git push --force", False),
        ("git stash push; git commit -m push; git log | grep push", "git push", False),
        ("git pushed", "git push", False),
    ],
)
def test_a_line_mentions_a_prefix_however_it_is_wrapped(line, prefix, is_found):
    assert mentions(line, tuple(prefix.split())) == is_found
