"""Render a parsed file as an outline for a model to read."""

from collections.abc import Iterator

from cortexfs.outlines.definitions import Definition, Source

_KEYWORDS = ("export const ", "export let ", "const ", "let ", "var ", "import ", "use ")
_ERRORS_SHOWN = 5
_MAX_RUN = 40


def span(first: int, last: int) -> str:
    return f"{first}-{last}" if last > first else str(first)


def _joined(texts: list[str]) -> str:
    """Join signatures, writing a keyword that they all start with only once."""
    shared = next((w for w in _KEYWORDS if all(text.startswith(w) for text in texts)), "")
    return shared + "; ".join(text.removeprefix(shared) for text in texts)


def _runs(definitions: list[Definition], docs: bool) -> Iterator[list[Definition]]:
    """Group adjacent one-line values into one row, or a table of constants would save nothing."""
    run: list[Definition] = []
    for definition in definitions:
        is_short_value = definition.kind == "value" and definition.first == definition.last
        joins = is_short_value and not (docs and definition.doc)
        if run and not (joins and definition.depth == run[0].depth and len(run) < _MAX_RUN):
            yield run
            run = []
        if joins:
            run.append(definition)
        else:
            yield [definition]
    yield from filter(None, [run])


def _row(run: list[Definition], docs: bool) -> str:
    definition = run[0]
    signatures = _joined(list(dict.fromkeys(member.signature for member in run)))
    doc = f"  # {definition.doc}" if docs and definition.doc else ""
    return f"{' ' * definition.depth}{span(definition.first, run[-1].last)} {signatures}{doc}\n"


def _preface(source: Source, docs: bool) -> str:
    if source.language == "markdown":
        return f"[{source.lines} lines; left out: the text under the headings]\n"
    left_out = "bodies, locals, values, comments" + ("" if docs else ", docs")
    preface = f"[{source.lines} lines; left out: {left_out}]\n"
    if errors := source.errors:
        near = ", ".join(map(str, errors[:_ERRORS_SHOWN]))
        if len(errors) > _ERRORS_SHOWN:
            near += ", …"
        problem = f"syntax errors (or unknown syntax) near line {near}"
        preface += f"[{problem}: this is what could be parsed]\n"
    return preface


def render(source: Source, max_bytes: int, *, docs: bool = False, note: str = "") -> str:
    """Return an outline of at most `max_bytes`. Its last line says how to get what did not fit."""
    rows = [_preface(source, docs), f"[{note}]\n" if note else ""]
    if imports := "; ".join(dict.fromkeys(source.imports)):
        limit = max_bytes // 16
        rows.append(f"{imports[:limit]}…\n" if len(imports) > limit else f"{imports}\n")
    max_bytes -= len("".join(rows).encode()) + 128
    left = len(source.definitions)
    for run in _runs(source.definitions, docs):
        row = _row(run, docs)
        if (max_bytes := max_bytes - len(row.encode())) < 0:
            rest = f'fs.outline with lines "{run[0].first}-"'
            rows.append(f"[{left} more definitions did not fit; go on with {rest}]\n")
            break
        rows.append(row)
        left -= len(run)
    return "".join(rows) + ("" if source.definitions else "(no definitions)\n")
