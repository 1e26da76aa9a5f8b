"""Render a parsed file as an outline for a model to read.

Every definition that is not local to a function has a row, even if it is decorated, nested in a
class, or under `if` or `try`. Adjacent one-line constants and fields share one row and its line
range. A signature is cut at 400 characters and a value's type at 80, and `…` marks the cut.

- The input `docs: true` adds the first line of each docstring, or of the comment above the
  definition.
- The input `used_by: FILE` shows only the definitions that FILE imports from this file, with their
  members.
- The input `lines: "200-"` shows only the definitions that overlap those lines; an outline that is
  too long for one result says where to continue.

- For a file with syntax errors, the outline shows what can be parsed, and a note names the lines
  with errors. Rare valid syntax that the grammar does not know causes the same note.
- In JavaScript, the outline shows the contents of a function that wraps a module. It also shows
  test cases and routes, such as `describe("…", …)`.
- In C and C++, macros are not expanded, so one in a declaration can hide or misname it.
- In Rust, it shows the items that are passed to a macro such as `cfg_if!`, but not the body of a
  `macro_rules!`.
- `used_by` matches import paths by their last components. It does not read `tsconfig.json`,
  `go.mod` or `Cargo.toml`.
- A file over 4 MiB has no outline.
"""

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
