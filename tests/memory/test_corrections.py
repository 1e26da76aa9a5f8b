"""A statement is never recalled without its correction."""

import pytest

from cortexfs.memory import capture, notes
from cortexfs.memory.pack import Held, pack, recall
from cortexfs.memory.search.query import search

WRONG = "The backup server is a Zentrix, and backs up to /srv/vault."
TASK = "Check that the nightly backups reach /srv/vault"


def say(project, session, text):
    capture.SessionCapture(project.scope, f"coder/{session}").save_run(text, [text], "Noted.")


@pytest.mark.parametrize(
    "session,correction",
    [
        ("two", "I was wrong: the backup server is a Norvane."),
        ("two", "Oops, not a Zentrix but a Norvane."),
        ("two", "The backup server is a Norvane."),
        ("two", "We switched the backup machine to a Norvane."),
        ("one", "Sorry, I meant Norvane."),
        ("one", "No, Norvane."),
    ],
)
def test_every_way_of_recalling_gives_the_correction_first(project, session, correction):
    say(project, "one", WRONG)
    say(project, session, correction)
    texts = (
        recall(project.scope, TASK, 500, Held()).text,
        pack(project.scope, TASK, 800, brief=True).text,
        pack(project.scope, "vault", 2000).text,
        " ".join(hit.text for hit in search(project.scope, "vault", 1).hits),
    )
    for text in texts:
        assert text.index(correction) < text.index(WRONG)


def test_no_budget_has_room_for_the_statement_alone(project):
    notes.add(project.scope, WRONG)
    notes.add(project.scope, "I was wrong: the backup server is a Norvane.")
    notes.add(project.scope, "My mistake, that Norvane is a Quillon.")
    texts = [recall(project.scope, TASK, budget, Held()).text for budget in range(40, 240, 5)]
    assert WRONG in texts[-1]
    assert all("Norvane" in text and "Quillon" in text for text in texts if WRONG in text)


def test_a_correction_of_something_else_or_in_another_project_stays_out(project):
    say(project, "one", WRONG)
    say(project, "two", "I was wrong: the printer is a Quillon.")
    notes.add(project.another().scope, "I was wrong: the backup server is a Norvane.")
    text = recall(project.scope, TASK, 500, Held()).text
    assert WRONG in text and "Quillon" not in text and "Norvane" not in text
