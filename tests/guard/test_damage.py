"""What is damage, and what is an edit."""

import stat

import pytest

from cortexfs.guard.damage import Content, damage

PROSE = "Run the tests before each commit.\n" * 30
JSON = '{"permissions": {"allow": ["Read"], "deny": ["Read(.env)"]}}'
TOML = 'model = "small"\n[sandbox]\nnetwork = false\n'
COMMENTED = '{\n  // Ours.\n  "url": "https://example.com/*x*/",\n}'


def content(text):
    return Content(text if isinstance(text, bytes) else text.encode(), stat.S_IFREG | 0o644)


@pytest.mark.parametrize(
    "name,before,after,verdict",
    [
        ("AGENTS.md", PROSE, "", "emptied"),
        ("AGENTS.md", PROSE, " \r\n\n", "emptied"),
        ("AGENTS.md", PROSE, b"\xef\xbb\xbf", "emptied"),
        ("AGENTS.md", PROSE, "\0" * 900, "emptied"),
        ("AGENTS.md", PROSE, "# TODO\n", "cut to a stub"),
        ("AGENTS.md", PROSE * 9, "(The rest of the file is unchanged.)\n" * 5, "cut to a stub"),
        ("AGENTS.md", PROSE, PROSE[:300], ""),
        ("AGENTS.md", "Be brief.\n", "No.\n", ""),
        ("AGENTS.md", "", "\n", ""),
        ("AGENTS.md", JSON, "Prose now, though it once looked like JSON.", ""),
        (".mcp.json", JSON, JSON[:-1], "no longer JSON"),
        (".mcp.json", JSON, JSON[:-1] + ",}", "no longer JSON"),
        (".mcp.json", JSON, JSON.replace('["Read"]', "NaN"), "no longer JSON"),
        (".mcp.json", JSON, "[" * 100_000, "no longer JSON"),
        (".mcp.json", JSON, "null", "no longer JSON"),
        (".mcp.json", "{}", "{", "no longer JSON"),
        (".mcp.json", '{"a": 1}', "{}", "cut to a stub"),
        (".mcp.json", JSON, b"\xef\xbb\xbf" + JSON.encode() + b"\r\n", ""),
        (".mcp.json", JSON[:-1], JSON[:-2], ""),
        (".mcp.json", COMMENTED, COMMENTED.replace("Ours", "Theirs"), ""),
        (".mcp.json", COMMENTED, COMMENTED[:-1], "no longer JSON"),
        (".vscode/mcp.json", JSON, f"// New.\n{JSON}", ""),
        (".vscode/mcp.json", JSON, "{permissions: {'allow': ['Read', 'Write', 'Edit']}}", ""),
        ("keys.jsonc", f"// Ours.\n[{JSON}]", f"// Ours.\n[{JSON}", "no longer JSON"),
        (".toolrc", JSON, JSON[:-1], "no longer JSON"),
        ("config.toml", TOML, TOML + "[sandbox]\n", "no longer TOML"),
        ("config.toml", TOML, TOML.replace("\n", "\r\n"), ""),
    ],
    ids=lambda value: ascii(value)[1:20],
)
def test_a_change_is_distinguished_from_damage(name, before, after, verdict):
    assert damage(f"/project/{name}", content(before), content(after)) == verdict
