"""Masks hold for the names and the forms that editors and people give to secret files."""

import os

SECRET = "Zq7rT2mXw9Lk"


def output(ctx, files, cmd):
    project = ctx.folder()
    for name, text in files.items():
        (project / name).write_text(text)
    return ctx.call(ctx.agent(), "shell.exec", {"cmd": cmd}, cwd=project)["content"]


def test_a_note_names_a_masked_file_whose_name_is_not_text(ctx):
    said = output(ctx, {os.fsdecode(b"\xff.env"): f"TOKEN={SECRET}\n"}, "cat *.env")
    assert said.startswith("TOKEN=hidden\n") and r"\xff.env is hidden" in said


def test_an_editors_backup_of_a_secret_file_is_masked(ctx):
    names = ["secrets.yaml~", "secrets.yml.bak", "credentials.json~", "credentials.json.bak"]
    said = output(ctx, dict.fromkeys(names, f"db: {SECRET}\n"), "cat *")
    assert SECRET not in said and "is hidden" in said


def test_a_key_named_after_its_host_or_its_algorithm_is_masked(ctx):
    key = f"-----BEGIN PRIVATE KEY-----\n{SECRET * 5}\n-----END PRIVATE KEY-----\n"
    files = dict.fromkeys(["deploy.example.com", "key.ed25519", "server.rsa"], key)
    said = output(ctx, files, "cat *")
    assert SECRET not in said and "is hidden" in said


def test_a_switch_stays_after_a_byte_order_mark_or_a_colon(ctx):
    text = f"\ufeffSTRICT=1\nDRY_RUN: true\nTOKEN: {SECRET}\n"
    assert "STRICT=1\nDRY_RUN: true\nTOKEN: hidden\n" in output(ctx, {".env": text}, "cat .env")
