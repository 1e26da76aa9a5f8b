"""What a model gets of a file with long lines, or with many."""

import pytest


@pytest.fixture(scope="module")
def agent(ctx):
    return ctx.agent()


def test_long_lines_are_cut_and_the_code_between_them_is_shown(ctx, agent):
    folder = ctx.folder()
    source = "".join(f"A{n} = '{'QUJD' * 17_000}'\ndef f{n}():\n    return {n}\n" for n in range(3))
    (folder / "a.py").write_text(source)
    text = ctx.call(agent, "fs.read", {"path": "a.py"}, cwd=folder)["content"]
    assert len(text) < 3000 and "return 2" in text and "[line 4 is cut here" in text
    one = ctx.call(agent, "fs.read", {"path": "a.py", "lines": "4"}, cwd=folder)["content"]
    assert len(one) > 60_000
    written = ctx.call(agent, "fs.write", {"path": "a.py", "content": text}, cwd=folder)
    assert "fs.replace" in written["content"] and (folder / "a.py").read_text() == source


@pytest.mark.parametrize("rows,is_whole", [(330, True), (900, False)])
def test_only_a_long_source_file_becomes_an_outline(ctx, agent, rows, is_whole):
    folder = ctx.folder()
    table = "".join(f"        ('a case that is in the table', {n}),\n" for n in range(rows))
    (folder / "a.py").write_text(f"def cases():\n    return [\n{table}    ]\n")
    text = ctx.call(agent, "fs.read", {"path": "a.py"}, cwd=folder)["content"]
    assert (table in text) == is_whole and ("an outline" in text) != is_whole
