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
