"""The pure parts: front matter, passages, queries, remotes and failures."""

import sqlite3
from contextlib import closing

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.fs.change_log import MAX_PATHS, _Journal
from cortexfs.memory import lessons, projects, records, repeated_failures, terms
from cortexfs.memory.search import passages


@given(st.text(min_size=1), st.lists(st.text(), min_size=1, max_size=3))
def test_any_value_survives_front_matter_and_is_yaml(value, items):
    fields = {"author": value, "evidence": items, "history": [{"reason": value}]}
    text = records.render(fields, "---\nid: forged\n---\nbody")
    assert records.parse(text) == (fields, "---\nid: forged\n---\nbody\n")
    assert yaml.safe_load(text[4:].partition("\n---\n")[0]) == fields


@pytest.mark.parametrize(
    "head",
    [
        "---\nid: a1\nsupersedes: [b, c]\n---\n",
        "\ufeff---\r\nid: 'a1'  \r\nsupersedes:\r\n- b\r\n- c\r\n---\r\n",
        "\n---\nid: a1 # mine\nsupersedes:\n  - b\n  - c\n...\n",
    ],
)
def test_front_matter_is_read_as_people_write_it(head):
    assert records.parse(head + "body") == ({"id": "a1", "supersedes": ["b", "c"]}, "body")


@given(st.lists(st.sampled_from(["word ", "\n", "\n\n", "# h", ". ", "```", "x" * 300, "日本。"])))
def test_passages_hold_all_of_a_text_once(pieces):
    text = "".join(pieces)
    kept = "".join(text[start:end] for start, end, _ in passages.split(text))
    assert "".join(kept.split()) == "".join(text.split())


@given(st.lists(st.sampled_from(["def f():", "\n", "\n  ", "// c", "}", "x " * 150, "@d", "y"])))
def test_passages_hold_all_of_source_code_once(pieces):
    text = "".join(pieces)
    spans = passages.split(text, is_code=True)
    assert "".join("".join(text[a:b] for a, b, _ in spans).split()) == "".join(text.split())
    assert all(start < end for start, end, _ in spans)


def test_code_is_split_at_its_definitions_which_keep_their_comments():
    text = "class A:\n  # why\n  def f(x):\n    pass\n\nfunc (s *S) Go() {\n\treturn\n}\nx = 1"
    found = [(text[a:b].split()[0], name) for a, b, name in passages.split(text, is_code=True)]
    assert found == [("class", "A"), ("#", "A f"), ("func", "(s *S) Go"), ("x", "")]


def test_a_passage_knows_its_headings_but_not_a_comment_in_code():
    found = passages.split("# A\n## B\none\n## C\n```\n# no\n```\ntwo\n")
    assert [passage.headings for passage in found] == ["A B", "A C"]


def matches(text, query):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE t USING fts5(x, tokenize='porter unicode61')")
        db.execute("INSERT INTO t VALUES (?)", (terms.indexed(text),))
        phrases = [phrase for term in terms.terms(query) for phrase in term.phrases]
        return any(db.execute("SELECT 1 FROM t(?)", (p,)).fetchall() for p in phrases)


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("we deployed it", "deploying"),
        ("she bought a kiln", "what did she buy?"),
        ("port 5433", "5433"),
        ("pinned to 3.11.2.", "3.11.2"),
        ("call parseHTTPHeader", "parse_http_header"),
        ("call parse_header", "parseHeader"),
        ("call getUserName", "getusername"),
        ("Café in Zürich", "cafe"),
        ("strasse, lodz", "Straße"),
        ("Łódź", "lodz"),
        ("Αθήνα", "αθηνα"),
        ("cafe\u0301", "café"),
        ("데이터베이스는 서울에 있다", "데이터베이스"),
        ("서울 사무실", "서울에서"),
        ("我们的数据库在北京", "北京"),
        ("東京のサーバーを再起動", "サーバー"),
        ("APIサーバー", "ＡＰＩ"),
        ("猫が好き", "猫"),
        ("हिन्दी भाषा", "हिन्दी"),
        ("to be or not", "to be"),
        ("this AND that", "AND"),
    ],
)
def test_a_query_finds_its_text(text, query):
    assert matches(text, query)


@pytest.mark.parametrize(
    ("text", "query"), [("the cat", "the dog"), ("京都の寺", "北京大学"), ("3.2.11", "3.11.2")]
)
def test_a_query_does_not_find_other_text(text, query):
    assert not matches(text, query)


@given(
    st.lists(st.sampled_from(['"', "*", "NEAR(", "x:", " OR ", "^", "\0", "\udcff"]) | st.text())
)
def test_any_query_is_only_text(pieces):
    assert not matches("", "".join(pieces))


@pytest.mark.parametrize(
    "url",
    [
        "git@Example.org:team/app.git",
        "https://me:hunter2@example.org/team/app/",
        "ssh://git@example.org:2222/team/app.git",
    ],
)
def test_every_spelling_of_a_remote_is_one_project(url):
    assert projects.canonical_remote(url, "/src") == "example.org/team/app"


@pytest.mark.parametrize(
    ("claim", "named"),
    [
        ("Never edit `schema.py`.", True),
        ("Regenerate db/schema.py instead", True),
        ("Files like db/*.py are generated", True),
        ("Never edit old_schema.py or api/schema.py", False),
        ("Keep the schema **small** * tidy", False),
    ],
)
def test_a_lesson_names_a_file(claim, named):
    assert lessons.names_file(claim, "/workspace/db/schema.py") is named


def test_a_failure_is_known_by_its_cause_and_not_by_its_numbers():
    def signature(output):
        events = [
            {"type": "tool_result", "name": "shell.exec", "content": output, "is_error": True}
        ]
        return repeated_failures._signature(next(repeated_failures.failures("s", iter(events))))

    one = signature("start\nError: port 80 is taken\nexit status 1")
    assert one == signature("Error: port 8080 is taken")
    assert one != signature("Error: no such table\nexit status 1")


def test_the_list_of_changes_is_bounded_and_says_when_it_has_overflowed():
    journal = _Journal()
    for number in range(MAX_PATHS + 1):
        journal.add(str(number))
    assert len(journal.paths) == MAX_PATHS
    assert journal.since(f"{journal.epoch}-0") == [("", MAX_PATHS + 1)]
    assert journal.since(f"{journal.epoch}-{MAX_PATHS}") == [(str(MAX_PATHS), MAX_PATHS + 1)]
