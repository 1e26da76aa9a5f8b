"""Python's outlines, against Python's own parser."""

from cortexfs.outlines.outline import render
from cortexfs.outlines.parse import parse
from harness.definitions import by_ast, standard_library


def test_no_definition_of_the_standard_library_is_lost_and_88_percent_is_saved():
    whole = outlined = count = 0
    for path, text in standard_library():
        source = parse(text, "python")
        expected = by_ast(text)
        found = {(d.symbol, d.first, d.last) for d in source.definitions}
        assert not expected - found and not source.errors, path
        outline = render(source, 1 << 24)
        rows = {row.split(None, 1)[0]: row for row in reversed(outline.splitlines())}
        for symbol, first, last in expected:
            row = rows[f"{first}-{last}" if last > first else str(first)]
            assert symbol.rpartition(".")[2] in row, (path, symbol)
        count += len(expected)
        if len(text) > 10240:
            whole, outlined = whole + len(text), outlined + len(outline)
    assert count > 10_000 and outlined <= 0.12 * whole
