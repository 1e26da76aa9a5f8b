"""A parsed file as the text that a model reads."""

from collections.abc import Iterator

from cortexfs.outlines.source import Definition, Source

_KEYWORDS = ("export const ", "export let ", "const ", "let ", "var ", "import ", "use ")
_ERRORS_SHOWN = 5
_RUN = 40


def span(first: int, last: int) -> str:
    return f"{first}-{last}" if last > first else str(first)


def _joined(texts: list[str]) -> str:
    """A keyword that all share is said once."""
    shared = next((w for w in _KEYWORDS if all(text.startswith(w) for text in texts)), "")
    return shared + "; ".join(text.removeprefix(shared) for text in texts)


def _runs(definitions: list[Definition], docs: bool) -> Iterator[list[Definition]]:
    """Neighbouring one-line values share a row, or a table of constants would save nothing."""
    run: list[Definition] = []
    for one in definitions:
        joins = one.kind == "value" and one.first == one.last and not (docs and one.doc)
        if run and not (joins and one.depth == run[0].depth and len(run) < _RUN):
            yield run
            run = []
        if joins:
            run.append(one)
        else:
            yield [one]
    yield from filter(None, [run])


def _row(run: list[Definition], docs: bool) -> str:
    one = run[0]
    signatures = _joined(list(dict.fromkeys(each.signature for each in run)))
    doc = f"  # {one.doc}" if docs and one.doc else ""
    return f"{' ' * one.depth}{span(one.first, run[-1].last)} {signatures}{doc}\n"


def _preface(source: Source, docs: bool) -> str:
    if source.language == "markdown":
        return f"[{source.lines} lines; left out: the text under the headings]\n"
    left_out = "bodies, locals, values, comments" + ", docs" * (not docs)
    preface = f"[{source.lines} lines; left out: {left_out}]\n"
    if errors := source.errors:
        near = ", ".join(map(str, errors[:_ERRORS_SHOWN])) + ", …" * (len(errors) > _ERRORS_SHOWN)
        preface += (
            f"[syntax errors (or unknown syntax) near line {near}: this is what could be parsed]\n"
        )
    return preface


def render(source: Source, room: int, *, docs: bool = False, note: str = "") -> str:
    """Within `room` bytes. What does not fit is named at the end."""
    rows = [_preface(source, docs), f"[{note}]\n" * bool(note)]
    if imports := "; ".join(dict.fromkeys(source.imports)):
        rows.append(f"{imports[: room // 16]}{'…' * (len(imports) > room // 16)}\n")
    room -= len("".join(rows).encode()) + 128
    left = len(source.definitions)
    for run in _runs(source.definitions, docs):
        row = _row(run, docs)
        if (room := room - len(row.encode())) < 0:
            rest = f'fs.outline with lines "{run[0].first}-"'
            rows.append(f"[{left} more definitions did not fit; go on with {rest}]\n")
            break
        rows.append(row)
        left -= len(run)
    return "".join(rows) + "(no definitions)\n" * (not source.definitions)
