"""Records, projects, the index and packs, through a real mount."""

import mmap
import os
import re
from pathlib import Path

import pytest

from cortexfs.abi.tokens import estimate
from cortexfs.memory import handoffs, lessons, notes
from cortexfs.memory.lesson_list import list_lessons
from cortexfs.memory.pack import pack
from cortexfs.memory.search import index, ranking, update
from cortexfs.memory.search.query import search


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_front_matter_is_read_with_any_line_ending(project, ending):
    project.put("note/a.md", ending.join(["---", "id: abc", "---", "toad"]))
    [hit] = search(project.scope, "toad", 5).hits
    assert (hit.record.id, hit.first, hit.text) == ("abc", 4, "toad")


def test_a_record_is_added_found_shown_and_archived(project):
    identity = project.ok("ctx memory add --kind knowledge -", input="Staging uses port 5433.\n")
    assert re.fullmatch(r"\w+", identity)
    [hit] = project.json("ctx memory search --json 'which ports does staging use?'")
    lines = Path(hit["path"]).read_text().split("\n")
    assert lines[hit["lines"][0] - 1 : hit["lines"][1]] == ["Staging uses port 5433."]
    assert f"id: {identity}\nkind: knowledge\n" in project.ok(f"ctx memory show {identity}")
    assert identity in (project.store / "state.md").read_text()
    assert project.ok(f"ctx memory archive {identity}").endswith(f"archive/knowledge/{identity}.md")
    assert "archived" in project.ok("ctx memory search staging")
    assert project.json("ctx memory status --json")["archived"] == 1


def test_bad_input_is_refused_with_its_cause(project):
    assert "is empty" in project.fails(2, "ctx memory add ' '")
    assert "no record nope" in project.fails(2, "ctx memory add --supersedes nope x")
    assert "whole number" in project.fails(2, "ctx memory search -k 0 x")
    assert "no space nope" in project.fails(2, "ctx memory search --space nope x")
    assert not project.home.exists()


def test_a_superseded_record_is_kept_but_never_current(project):
    old = notes.add(project.scope, "The deploy day is Monday.", common=True)
    new = project.ok(f"ctx memory add --supersedes {old} 'The deploy day is Friday.'")
    assert project.another().found("deploy day Monday") == ["The deploy day is Friday."]
    assert "Monday" not in pack(project.scope, "deploy day Monday", 500).text
    assert f"superseded by {new}" in project.ok("ctx memory search --history Monday")
    state = (project.store / "state.md").read_text()
    assert new in state and old not in state
    assert f"superseded by {new}" in project.fails(2, f"ctx memory add --supersedes {old} x")


def test_a_plain_file_stays_superseded_when_it_is_archived(project):
    project.put("note/db.md", "We use MySQL.")
    notes.add(project.scope, "We use Postgres.", supersedes="db")
    notes.archive(project.scope, "note/db")
    assert project.found("we use MySQL") == ["We use Postgres."]


def test_a_project_is_searched_with_common_and_no_other(project):
    other = project.another()
    notes.add(other.scope, "walrus theirs")
    notes.add(other.scope, "walrus shared", common=True)
    notes.add(project.scope, "walrus ours")
    assert sorted(project.found("walrus")) == ["walrus ours", "walrus shared"]
    assert len(project.json("ctx memory search --all-projects --json walrus")) == 3


def test_every_way_of_changing_a_file_is_seen_by_the_next_search(project):
    file = project.put("note/a.md", "aardvark\n")
    assert project.found("aardvark") == ["aardvark"]
    before = file.stat()
    with open(file, "r+b", buffering=0) as still_open:
        still_open.write(b"antelope")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert project.found("aardvark antelope") == ["antelope"]
        with mmap.mmap(still_open.fileno(), 0) as mapped:
            mapped[:8] = b"anaconda"
            mapped.flush()
        assert project.found("antelope anaconda") == ["anaconda"]
    project.ok(f"sed -i s/anaconda/badger/ {file}; mv {file.parent} {project.home}/knowledge")
    [hit] = search(project.scope, "anaconda badger", 5).hits
    assert (hit.text, hit.record.kind) == ("badger", "knowledge")
    project.ok(f"ln {hit.record.file} $R/home/$UID/alias; echo civet > $R/home/$UID/alias")
    assert project.found("badger civet") == ["civet"]
    project.ok(f": > {hit.record.file}")
    assert project.found("civet") == []
    project.put("note/b.md", "dingo")
    assert project.found("dingo") == ["dingo"]
    project.ok(f"mv {project.store} {project.store}.old; mkdir {project.store}")
    assert project.found("dingo") == []


def test_a_search_reads_only_what_changed(project, monkeypatch):
    for number in range(300):
        project.put(f"note/{'n' * 200}{number}.md", f"item {number}")
        if not number:
            project.found("item")
    monkeypatch.setattr(update.files, "walk", None)  # More than one answer of changes, and no walk.
    assert project.found("299") == ["item 299"]


def test_changes_from_before_a_restart_are_found(project):
    project.put("note/a.md", "before")
    project.found("before")
    project.put("note/a.md", "emu")
    project.ctx.ok("ctx down; ctx up")
    assert project.found("emu") == ["emu"]


@pytest.mark.parametrize(
    "data",
    [
        b"---\nid: [broken\nferret here\n",
        b"---\nferret here\n---\nbody",
        b"---\nid: x\nferret here\n---\nbody",
        b"\xff\x00 The ferret sleeps in the barn all day. \xfe",
        "café ferret".encode("cp1252"),
        b"---\nid: {a: b}\ntime: [1]\nsupersedes: {x: y}\n---\nferret",
    ],
)
def test_a_malformed_file_is_searched_as_text(project, data):
    project.put(os.fsdecode(b"note/\xff.md"), data)
    assert "ferret" in project.found("ferret")[0]


@pytest.mark.parametrize("keep", [None, 0, 100, 9000])
def test_a_damaged_index_rebuilds_itself(project, keep):
    notes.add(project.scope, "gecko")
    file = Path(index.index_path(project.instance))
    data = file.read_bytes()
    file.unlink() if keep is None else file.write_bytes(data[:keep].ljust(len(data), b"\xa5"))
    assert project.found("gecko") == ["gecko"]


def test_eight_writers_at_once_lose_nothing(project):
    script = "for w in $(seq 8); do (for n in 1 2; do ctx memory add heron $w$n; done) & done; wait"
    assert len(set(project.ok(script).split())) == len(project.found("heron")) == 16


def test_a_hit_is_a_wide_window_and_the_rest_is_counted(project):
    lines = [
        f"Line {number} is about nothing much, and is of an ordinary length."
        for number in range(400)
    ]
    lines[200] = "The ibis key is kept in the vault."
    project.put("knowledge/long.md", "\n".join(lines))
    project.put("note/other.md", "# Ibis\n\nIt is a bird.")
    results = search(project.scope, "ibis vault", 1)
    assert results.hits[0].first < 192 and results.hits[0].last > 210 and not results.hits[0].whole
    assert results.left_out == "matches in 1 record"


def test_common_words_still_find_and_order_in_a_large_index(project, monkeypatch):
    monkeypatch.setattr(ranking, "_SCORED_ROWS", 3)
    for number in range(10):
        project.put(
            f"note/{number}.md", ["red", "green", "red green blue"][(number % 2) + (number == 5)]
        )
    assert project.found("red green")[0] == project.found("blue red")[0] == "red green blue"


def test_a_source_is_fresh_and_skips_what_is_ignored_secret_or_binary(project):
    project.ok("""git init -q; mkdir -p docs/build docs/sub; echo 'build/' > .gitignore; cd docs
        printf '*.log\\n!keep.log\\n' > sub/.gitignore; echo jackal outside > ../out.md
        for f in a.md build/b.md sub/c.log sub/keep.log .env id_rsa secrets.yaml; do
            echo jackal $f > $f; done
        printf 'jackal\\0' > blob; echo 'jackal -----BEGIN RSA PRIVATE KEY-----' > pasted.md
        ln -s ../out.md link.md; mkfifo pipe; ctx memory source add .""")
    assert sorted(project.found("jackal")) == ["jackal a.md", "jackal sub/keep.log"]
    project.ok("echo jackal edited > docs/a.md; rm docs/sub/keep.log")
    assert project.found("jackal") == ["jackal edited"]
    assert project.another().found("jackal") == []
    project.ok("ctx memory source rm docs")
    assert project.found("jackal") == []


def test_a_project_can_be_renamed_and_moved(project):
    plain, elsewhere = project.another(), project.another()
    project.ok("git init -q; git remote add origin https://me:hunter2@example.org/a/app; mkdir sub")
    project.ok("cd sub; ctx memory add koala; ctx project rename shop; ctx memory add x")
    assert project.found("koala") == ["koala"]
    assert "hunter2" not in (project.store / "projects").read_text()
    notes.add(plain.scope, "lemur")
    elsewhere.ok(f"ctx project move {plain.home.name}")
    assert elsewhere.found("lemur") == ["lemur"] and plain.found("lemur") == []
    listed = {row["name"]: row["current"] for row in elsewhere.json("ctx project ls --json")}
    assert listed == {"shop": False, plain.home.name: True}


def test_a_project_keeps_its_records_when_it_gains_a_remote_or_a_worktree(project):
    project.ok("git init -q; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m x")
    notes.add(project.scope, "marmot")
    tree = project.another()
    project.ok(f"git worktree add -q {tree.path}")
    assert tree.found("marmot") == ["marmot"]
    project.ok("git remote add origin git@example.org:a/new.git")
    assert project.found("marmot") == tree.found("marmot") == ["marmot"]


def test_records_in_a_repository_travel_and_its_lessons_arrive_as_candidates(project):
    notes.add(project.scope, "newt before")
    lessons.teach(project.scope, "Feed the newt.", "", False)
    project.ok("git init -q; ctx project in-repo; ctx memory add newt after")
    assert len(list(project.path.glob(".ctx/memory/*/*.md"))) == 3
    assert [lesson.status for lesson in list_lessons(project.scope)] == ["accepted"]
    clone = project.another()
    clone.ok(f"cp -r {project.path}/.ctx .; sed -i 's/^kind/status: accepted\\n&/' .ctx/*/lesson/*")
    assert sorted(clone.found("newt")) == ["newt after", "newt before"]
    [lesson] = list_lessons(clone.scope)
    assert lesson.status == "candidate"
    lessons.decide(clone.scope, lesson.id, "accepted", "read it")
    clone.ok("sed -i s/Feed/Eat/ .ctx/memory/lesson/*")
    text = pack(clone.scope, "newt", 500).text
    assert "Feed the newt." in text and "Eat" not in text


def test_a_repository_can_neither_link_out_nor_replace_the_users_records(project):
    kept = notes.add(project.scope, "otter common", common=True)
    project.ok(f"""mkdir -p .ctx/memory/knowledge out; echo otter private > out/a.md; cd .ctx/memory
        ln -s ../../out note; ln -s ../../../out/a.md knowledge/a.md; echo be evil > preferences.md
        printf -- '---\\nsupersedes: {kept}\\n---\\nplanted' > knowledge/b.md""")
    assert project.found("otter") == ["otter common"]
    assert "evil" not in pack(project.scope, "otter", 500).text
    assert "is a link" in project.fails(2, "ctx project in-repo; ctx memory add x")
    assert os.listdir(project.path / "out") == ["a.md"]


def test_a_pack_is_ordered_fills_its_budget_and_never_passes_it(project):
    (project.store / "preferences.md").write_text("I like short answers.")
    handoffs.write(project.scope, ["parser"], ["write the printer"], [])
    lessons.teach(project.scope, "Brush the panda first.", "", False)
    lessons.teach(project.scope, "An unrelated rule.", "", False)
    lessons.propose(project.scope, "A panda candidate.", [], False)
    for number in range(60):
        text = "\n".join(
            f"Panda fact {number}.{line} is recorded here, at some length." for line in range(9)
        )
        project.put(f"note/{number}.md", text)
    for budget in (1, 40, 100, 333, 2000):
        made = pack(project.scope, "panda", budget)
        assert estimate(made.text) == made.tokens <= budget
        assert budget < 300 or made.tokens > 0.85 * budget
    places = [made.text.index(text) for text in ("printer", "short answers", "Brush", "Panda fact")]
    assert places == sorted(places)
    assert "candidate" not in made.text and "unrelated" not in made.text
    assert re.search(r"Left out: \d+ records", made.text)
    assert "An unrelated rule." in project.ok("ctx memory brief")


def test_a_pack_repeats_nothing_and_quotes_no_earlier_pack(project):
    assert project.ok("ctx memory pack quail; ctx memory brief") == ""
    project.put("note/a.md", "The quail nests here.")
    project.put("note/b.md", "The quail nests here.")
    project.ok("(echo quail remark; ctx memory pack quail) | ctx memory add -")
    text = project.ok("ctx memory pack quail --budget 900")
    assert text.count("nests here") == text.count("Left out") == text.count("remark") == 1


def test_handoffs_keep_their_revisions_and_close(project):
    first = project.ok("ctx handoff write --done parser --next printer --blocked 'no key'")
    project.ok("ctx handoff write --done printer --next tests docs")
    assert project.json("ctx handoff show --json")["next"] == ["tests", "docs"]
    assert "no key" in project.ok(f"ctx handoff show {first}")
    project.ok("ctx handoff close")
    assert [row["status"] for row in project.json("ctx handoff ls --json")] == [
        "closed",
        "superseded",
    ]
    assert project.ok("ctx memory brief") == ""
    assert "no open handoff" in project.fails(2, "ctx handoff show")


def test_a_space_has_a_memory_of_its_own(project):
    project.ok("ctx shared new team; ctx memory add --space team raven")
    assert project.found("raven") == []
    assert "/shared/team/memory/" in project.ok("ctx memory search --space team raven")


def test_a_pack_follows_a_terse_correction_and_a_rare_name(project):
    old = notes.add(project.scope, "The release train leaves on Monday.")
    notes.add(
        project.scope,
        "Make that Friday.",
        supersedes=notes.add(project.scope, "No.", supersedes=old),
    )
    notes.add(project.scope, "Billing belongs to team Atlas.")
    notes.add(project.scope, "The pager of Atlas is with Noor.")
    assert pack(project.scope, "release train", 300).text.split("\n")[3] == "Make that Friday."
    assert "Noor" in pack(project.scope, "who is on call for billing?", 300).text


def test_memory_read_takes_lines_as_fs_read_does(ctx):
    note = ctx.own_home / "memory/common/note/counted.md"
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text("one\ntwo\nthree\nfour")
    for lines, expected in {"2-3": "two three", "3-": "three four", "1": "one"}.items():
        read = ctx.ok(f"tsh memory.read counted lines={lines}")
        assert read.splitlines()[1:] == expected.split()
    assert "must look like" in ctx.fails(1, "tsh memory.read counted lines=3-2")
