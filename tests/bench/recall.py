"""How often all of a question's evidence is inside a 2,000-token pack, beside plain BM25.

The built-in questions are generated from templates that a model wrote, so they are
model-labelled. With LOCOMO set to a file or folder of the public LoCoMo conversations (Maharana
and others, 2024), their questions and evidence labels are scored too.

Plain BM25 is FTS5 with the same stemmer, over single lines, filling the same budget. It searches
the project's own files, and knows nothing of superseding.
"""

import json
import os
import random
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from bench import Row
from cortexfs.abi.tokens import estimate
from cortexfs.memory import records
from cortexfs.memory.pack import pack
from cortexfs.memory.scope import MemoryScope
from cortexfs.service.instance import Instance
from harness.instance import running

BUDGET = 2000
OWN = "project/work"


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


def _plain(db, question):
    match = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", question))
    room, taken = BUDGET, []
    for (line,) in db.execute("SELECT line FROM t(?) ORDER BY rank", (match,)):
        if (room := room - estimate(line + "\n")) < 0:
            break
        taken.append(line)
    return "\n".join(taken)


def _holds(question, text):
    return all(fact in text for fact in question.evidence) and not any(
        fact in text for fact in question.stale
    )


def score(ctx, sets):
    """For each question, whether the pack and plain BM25 held all of its evidence."""
    view = MemoryScope(Instance(str(ctx.root), str(ctx.state), str(ctx.runtime)), str(ctx.work))
    for files, questions in sets:
        shutil.rmtree(view.store)
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("CREATE VIRTUAL TABLE t USING fts5(line, tokenize='porter unicode61')")
            for name, text in files.items():
                Path(view.store, name).parent.mkdir(parents=True, exist_ok=True)
                Path(view.store, name).write_text(text)
                lines = records.parse(text)[1].splitlines() if name.startswith(OWN) else []
                db.executemany("INSERT INTO t VALUES (?)", zip(lines))
            for question in questions:
                texts = pack(view, question.text, BUDGET).text, _plain(db, question.text)
                yield [_holds(question, text) for text in texts]


def measure():
    makers = (changing_facts, chained_facts, cross_project_facts, long_conversations)
    suites = {maker.__name__.replace("_", " "): maker(random.Random(7)) for maker in makers}
    if os.environ.get("LOCOMO"):
        suites["LoCoMo"] = locomo(Path(os.environ["LOCOMO"]))
    with running() as ctx:
        for name, sets in suites.items():
            held = list(score(ctx, sets))
            ours, plain = (sum(column) / len(held) for column in zip(*held, strict=True))
            detail = f"plain BM25 {plain:.2f}; {len(held)} questions"
            yield Row(
                f"evidence in a pack: {name}", ours, "of questions", None, round(plain, 2), detail
            )
