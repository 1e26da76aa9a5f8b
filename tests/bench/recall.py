"""How often a 2,000-token pack has all of a question's evidence, and how often recall is silent.

The questions on facts are generated from templates that a model wrote, and a model wrote the tasks
for recall, so both are model-labelled. Those on code come from its authors' comments. With LOCOMO
set to a file or folder of the public LoCoMo conversations (Maharana and others, 2024), their
questions and evidence labels are scored too. With SEMANTIC set to `on` or to a model's folder,
everything is measured with the embedding model.

The baseline is FTS5 with the same stemmer, stop words and split identifiers. It takes each hit with
its two neighbours, to fill the same budget. A hit is a line of prose, or six lines of code. It
searches the project's own files, and knows nothing of superseding.

Each generated set is built around one feature, so it shows that the feature works, but not how
often it matters. LoCoMo's unanswerable questions are left out, and so are those whose evidence
names no turn. The weights for matching word by word were chosen on five of its ten conversations.
ONLY=PATTERN selects sets.
"""

import itertools
import json
import os
import random
import re
import shlex
import shutil
import sqlite3
import statistics
import sysconfig
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from bench import Row, _corpus
from bench._code_questions import code_questions
from bench._tasks import RELATED, UNRELATED
from cortexfs.abi.tokens import estimate
from cortexfs.memory import records, terms
from cortexfs.memory.pack import RECALL_TOKENS, Held, pack, recall
from cortexfs.memory.scope import MemoryScope
from cortexfs.service.instance import Instance
from harness.hub import hub_variables
from harness.instance import running

BUDGET = 2000
OWN = "project/work"
SEMANTIC = os.environ.get("SEMANTIC", "")


class Question(NamedTuple):
    text: str
    evidence: list[str]
    stale: tuple[str, ...] = ()
    """What must not be given as current."""


def _names(chance, count):
    made = set()
    while len(made) < count:
        made.add("".join(chance.choice("bdgklmnprtvz") + chance.choice("aiou") for _ in range(3)))
    return [name.title() for name in chance.sample(sorted(made), count)]


SETTINGS = (
    ("The {} service listens on port {}.", "Which port is {} listening on now?"),
    ("Requests to {} time out after {} ms.", "How long before a request to {} times out?"),
    ("We keep the logs of {} for {} hours.", "For how long are {}'s logs kept?"),
)


def changing_facts(chance):
    """Each fact has up to four versions, each superseding the last."""
    files, questions = {}, []
    for name in _names(chance, 60):
        for fact, question in SETTINGS:
            versions = [fact.format(name, n) for n in chance.sample(range(1000, 9999), 4)]
            versions, previous = versions[: chance.randint(1, 4)], ""
            for text in versions:
                fields = {"id": f"r{len(files)}", "supersedes": previous}
                files[f"{OWN}/note/{fields['id']}.md"] = records.render(fields, text)
                previous = fields["id"]
            questions.append(Question(question.format(name), versions[-1:], tuple(versions[:-1])))
    return [(files, questions)]


def chained_facts(chance):
    """One long list. A later line may overrule an earlier, and an answer takes three facts."""
    names = iter(_names(chance, 2000))
    first, later, questions = [], [], []
    for _ in range(300):
        service, old, team, person, city = (next(names) for _ in range(5))
        owned = f"The service {service} is owned by {team}."
        first.append(f"The service {service} is owned by {old}.")
        later.append(owned)
        chain = [f"The leader of {team} is {person}.", f"The office of {person} is in {city}."]
        first += chain
        text = f"Where is the office of the leader of the team that owns {service}?"
        questions.append(Question(text, [owned, *chain]))
    lines = [*chance.sample(first, len(first)), *chance.sample(later, len(later))]
    return [({f"{OWN}/knowledge/facts.md": "\n".join(lines)}, questions[:100])]


def cross_project_facts(chance):
    """An answer needs the project and `common`; another project has a look-alike."""
    files, questions = {}, []
    for number, name in enumerate(_names(chance, 150)):
        own, other = (f"{name} is deployed to cluster-{number + n}." for n in (0, 500))
        shared = f"Releases to cluster-{number} need a sign-off by {_names(chance, 1)[0]}."
        for scope, text in ((OWN, own), ("project/other", other), ("common", shared)):
            files[f"{scope}/note/{number}.md"] = text
        questions.append(Question(f"Who signs off a release of {name}?", [own, shared], (other,)))
    return [(files, questions)]


CHATTER = (
    "I spent most of the morning on the {} review, and it went better than I had feared.",
    "That sounds like a good plan. Did anyone look at the {} dashboard after the weekend?",
    "Not yet, but I will ask about it. We also talked about the {} budget for next year.",
    "Let us decide that later, because the {} meeting has moved to the afternoon again.",
)
TOPICS = ("database", "holiday", "kitchen", "garden", "release", "laptop", "concert", "bicycle")
EXCHANGES = (
    ("Which {1} did you choose with {0} in the end?", "What {1} was chosen with {0}?"),
    ("Remind me, where did {0} buy that new {1}?", "Where was {0}'s {1} bought?"),
    ("Did {0} ever find someone to look at the {1}?", "Who looked at the {1} for {0}?"),
)


def long_conversations(chance):
    """The answer is the turn after the one that has the question's words."""
    files, questions, people = {}, [], _names(chance, 12)
    pairs = iter(chance.sample([(p, topic) for p in people for topic in TOPICS], 90))
    for session in range(30):
        turns = [[chance.choice(CHATTER).format(chance.choice(TOPICS))] for _ in range(60)]
        for said, asked in EXCHANGES:
            pair, answer = next(pairs), f"Oh, that was {_names(chance, 1)[0]}, and I am glad of it."
            turns.insert(chance.randrange(len(turns)), [said.format(*pair), answer])
            questions.append(Question(asked.format(*pair), [said.format(*pair), answer]))
        lines = (f"{'AB'[n % 2]}: {text}" for n, text in enumerate(t for g in turns for t in g))
        files[f"{OWN}/note/{session}.md"] = "\n".join(lines)
    return [(files, questions)]


def locomo(path):
    """A file for each session. The unanswerable questions, of category 5, are left out."""
    for file in sorted(path.glob("*.json")) if path.is_dir() else [path]:
        loaded = json.loads(file.read_text())
        for sample in loaded if isinstance(loaded, list) else [loaded]:
            talk, files, turns = sample.get("conversation", sample), {}, {}
            for key in filter(re.compile(r"session_\d+").fullmatch, talk):
                lines = [f"# {talk[f'{key}_date_time']}", ""]
                for turn in talk[key]:
                    text = " ".join((turn.get("text") or turn.get("clean_text") or "").split())
                    photo = f" [photo: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
                    lines.append(f"{turn['speaker']}: {text}{photo}")
                    turns[turn["dia_id"]] = text
                files[f"{OWN}/note/{key}.md"] = "\n".join(lines)
            labelled = (q for q in sample["qa"] if q["category"] != 5 and q.get("evidence"))
            usable = (q for q in labelled if all(e in turns for e in q["evidence"]))
            yield (
                files,
                [Question(q["question"], [turns[e] for e in q["evidence"]]) for q in usable],
            )


def source_code():
    """The weights were chosen with the first three among the sets, and without the others."""
    library, packages = (Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib"))
    go = next(_corpus.debian("golang-src").glob("usr/share/go*/src"))
    for name, folder, pattern in (
        ("email, Python", library / "email", "**/*.py"),
        ("rich, Python", packages / "rich", "*.py"),
        ("net/http, Go", go / "net/http", "*.go"),
        ("prompt_toolkit, Python", packages / "prompt_toolkit", "**/*.py"),
        ("go/types, Go", go / "go/types", "*.go"),
        ("ESLint, JavaScript", _corpus.npm("eslint@8.57.0") / "lib", "[c-ls-u]*/**/*.js"),
    ):
        files, questions = code_questions(folder, pattern)
        files = {f"{OWN}/knowledge/{path}": text for path, text in files.items()}
        yield name, [(files, [Question(*question) for question in questions])]


class Baseline:
    def __init__(self, files):
        self._pieces, self._db = [], sqlite3.connect(":memory:")
        self._db.execute("CREATE VIRTUAL TABLE t USING fts5(x, tokenize='porter unicode61')")
        for name, text in files.items():
            lines = records.parse(text)[1].splitlines() if name.startswith(OWN) else []
            lines, size = list(filter(str.strip, lines)), 1 if name.endswith(".md") else 6
            self._pieces += ["\n".join(lines[n : n + size]) for n in range(0, len(lines), size)]
        rows = enumerate(map(terms.indexed, self._pieces))
        self._db.executemany("INSERT INTO t(rowid, x) VALUES (?, ?)", rows)

    def pack(self, question):
        words = (term.phrases for term in terms.terms(question) if not term.is_pair)
        match, room, taken = " OR ".join(itertools.chain(*words)), BUDGET, {}
        for (hit,) in self._db.execute("SELECT rowid FROM t(?) ORDER BY rank LIMIT 200", (match,)):
            for row in (hit, hit + 1, hit - 1):
                is_new = row not in taken and 0 <= row < len(self._pieces)
                if is_new and (cost := estimate(self._pieces[row] + "\n")) <= room:
                    room, taken[row] = room - cost, self._pieces[row]
        return "\n".join(taken[row] for row in sorted(taken))

    def close(self):
        self._db.close()


def _holds(question, text):
    return all(fact in text for fact in question.evidence) and not any(
        fact in text for fact in question.stale
    )


def _load(ctx, files):
    """Make these the only records, and return their project's scope."""
    scope = MemoryScope(Instance(str(ctx.root), str(ctx.state), str(ctx.runtime)), str(ctx.work))
    shutil.rmtree(scope.store)
    for name, text in files.items():
        Path(scope.store, name).parent.mkdir(parents=True, exist_ok=True)
        Path(scope.store, name).write_text(text)
    model = shlex.quote(SEMANTIC) if SEMANTIC != "on" else ""
    command = f"ctx memory semantic on --wait {model}" if SEMANTIC else "ctx memory status"
    ctx.ok(command, env=hub_variables(), timeout=3600)
    return scope


def score(ctx, sets):
    """For each question, whether the pack and the baseline held all of its evidence."""
    for files, questions in sets:
        scope = _load(ctx, files)
        with closing(Baseline(files)) as baseline:
            for question in questions:
                texts = pack(scope, question.text, BUDGET).text, baseline.pack(question.text)
                yield [_holds(question, text) for text in texts]


def unasked(ctx, stores):
    for name, files in stores.items():
        scope = _load(ctx, files)
        silent = [not recall(scope, task, RECALL_TOKENS, Held()).text for task in UNRELATED]
        share, detail = statistics.mean(silent), f"{len(silent)} tasks"
        yield Row(f"silent on unrelated tasks: {name}", share, "of tasks", None, 0.9, detail)
        if name == "notes":
            found = [
                note in recall(scope, task, RECALL_TOKENS, Held()).text for note, task in RELATED
            ]
            share, detail = statistics.mean(found), f"{len(found)} tasks"
            yield Row("recalls the note that a task needs", share, "of tasks", detail=detail)


def measure():
    """ONLY, if it is set, is a pattern that selects sets by name."""
    makers = (changing_facts, chained_facts, cross_project_facts, long_conversations)
    suites = {maker.__name__.replace("_", " "): maker(random.Random(7)) for maker in makers}
    suites |= source_code()
    manual = (Path(__file__).parents[2] / "docs").glob("*.md")
    stores = {
        "notes": {f"{OWN}/note/{n}.md": note for n, (note, _) in enumerate(RELATED)},
        "this manual": {f"{OWN}/knowledge/{path.name}": path.read_text() for path in manual},
        "code": suites["net/http, Go"][0][0],
    }
    if os.environ.get("LOCOMO"):
        suites["LoCoMo"] = list(locomo(Path(os.environ["LOCOMO"])))
        stores["chats"] = suites["LoCoMo"][0][0]
    is_wanted = re.compile(os.environ.get("ONLY", "")).search
    with running() as ctx:
        for name in filter(is_wanted, suites):
            held = list(score(ctx, suites[name]))
            ours, theirs = (sum(column) / len(held) for column in zip(*held, strict=True))
            target = (0.9 if SEMANTIC else 0.86) if name == "LoCoMo" else round(theirs, 2)
            detail = f"{ours:.3f}; baseline {theirs:.3f}; {len(held)} questions"
            yield Row(f"evidence in a pack: {name}", ours, "of questions", None, target, detail)
        yield from unasked(ctx, {name: stores[name] for name in filter(is_wanted, stores)})
