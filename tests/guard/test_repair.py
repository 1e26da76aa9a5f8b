"""Each decision about a file, made at a moment that the test chooses."""

import os
import stat
import subprocess

import pytest

from cortexfs.guard import activity, database, guarded_files, notifications
from cortexfs.guard.damage import Content


@pytest.fixture
def scene(scene):
    scene.add()
    return scene


def test_a_file_deleted_with_its_folder_comes_back_with_the_modes_of_both(scene):
    scene.check("chmod 750 $F; chmod 770 .agent")
    scene.check("rm -r .agent")
    assert scene.text == scene.RULES
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (scene.file, scene.file.parent)]
    assert modes == [0o750, 0o770]
    assert os.listdir(scene.file.parent) == ["RULES.md"]


def test_damage_is_kept_and_the_latest_edit_comes_back(scene):
    scene.check("echo More. >> $F")
    scene.check("echo TODO > $F")
    assert scene.text == scene.RULES + "More.\n"
    assert [*map(scene.version, (1, 2, 3))] == [scene.RULES, scene.text, "TODO\n"]
    assert scene.actions == ["added", "edited", "damaged", "repaired"]


@pytest.mark.parametrize("seconds,state", [(0, "stood-down"), (27, "stood-down"), (31, "guarded")])
def test_a_second_delete_within_30_seconds_is_deliberate(scene, seconds, state):
    scene.check("rm $F")
    scene.ahead = seconds
    scene.check("rm $F")
    scene.ahead = 100
    scene.check(afresh=True)
    assert (scene.state, scene.text) == (state, scene.RULES if state == "guarded" else None)
    assert scene.version(1) == scene.RULES


def test_other_damage_never_makes_it_stand_down(scene):
    for script in (": > $F", ": > $F", "rm $F", ": > $F"):
        scene.check(script)
        assert scene.text == scene.RULES


def test_a_file_is_left_alone_for_as_long_as_a_writer_has_it_open(scene):
    with scene.file.open("w"):
        scene.check()
        scene.ahead = 3600
        scene.check()
        assert scene.text == ""
    scene.check()
    assert scene.text == scene.RULES


def test_a_writer_that_opens_the_file_for_each_line_gets_time(scene):
    scene.restart(writer=60)
    scene.check(": > $F")
    scene.check("echo First. >> $F")
    assert scene.text == "First.\n"
    scene.ahead = 61
    scene.check()
    assert scene.text == scene.RULES


def test_a_save_that_moves_the_file_aside_first_gets_time(scene):
    scene.restart(save=60)
    scene.check("mv $F $F~")
    assert scene.text is None
    scene.check("{ cat $F~; echo More.; } > $F; rm $F~")
    assert scene.actions == ["added", "edited"]


def test_a_burst_is_waited_out_and_then_repaired_at_once(scene):
    scene.sh("cp $F AGENTS.md")
    scene.add(scene.root / "AGENTS.md")
    scene.restart(burst=60)
    assert not scene.check("rm AGENTS.md").repaired
    assert not scene.check("rm -r .agent").repaired
    scene.ahead = 61
    assert len(scene.check().repaired) == 2


@pytest.mark.parametrize("seconds,is_back", [(10, False), (21, True)])
def test_deletions_deep_in_the_project_belong_to_the_burst_for_a_while(scene, seconds, is_back):
    scene.restart(tree=60)
    scene.check("mkdir -p build/deep; touch build/deep/a; rm -r .agent build/deep/a")
    scene.ahead = seconds
    scene.check()
    assert scene.file.exists() == is_back


def test_a_build_elsewhere_does_not_delay_the_repair_of_one_file(scene):
    scene.restart(tree=60)
    assert scene.check("mkdir build; touch README.md build/a; rm $F").repaired


def test_nothing_is_repaired_while_a_program_walks_the_project(scene):
    scene.sh("mkdir build")
    script = "exec 3< build; rm .agent/RULES.md; echo; while :; do :; done"
    with subprocess.Popen(["sh", "-c", script], cwd=scene.root, stdout=subprocess.PIPE) as walker:
        try:
            walker.stdout.readline()
            assert not scene.check().repaired
        finally:
            walker.kill()
    assert scene.check().repaired


def test_a_project_that_is_made_anew_in_the_middle_of_a_check_stays_empty(scene, monkeypatch):
    def end_of_the_removal(root):
        scene.sh("cd ..; rm -r project; mkdir project")
        return False

    scene.check()
    monkeypatch.setattr(activity, "is_being_walked", end_of_the_removal)
    assert not scene.check("rm -r .agent").repaired
    scene.check()
    assert (scene.state, os.listdir(scene.root)) == ("absent", [])


def test_a_project_that_is_removed_is_not_made_again_and_is_guarded_on_its_return(scene):
    scene.check("mv ../project ../away")
    assert (scene.state, scene.root.exists()) == ("absent", False)
    (scene.root.parent / "away").rename(scene.root)
    scene.check()
    scene.check("rm $F")
    assert scene.text == scene.RULES


def test_a_new_project_in_the_old_ones_place_gets_none_of_its_files(scene):
    scene.check()
    scene.check("cd ..; rm -r project; mkdir project")
    scene.check(afresh=True)
    assert os.listdir(scene.root) == []
    scene.check("mkdir .agent; echo New. > $F")
    assert (scene.state, scene.text) == ("guarded", "New.\n")


@pytest.mark.parametrize("target", ["../../other", "../../missing"])
def test_a_link_in_the_files_place_is_replaced_and_never_written_through(scene, target):
    scene.check(f"echo Mine. > ../other; ln -sf {target} $F")
    assert (scene.file.is_symlink(), scene.text) == (False, scene.RULES)
    assert (scene.root / "../other").read_text() == "Mine.\n"
    assert not (scene.root / "../missing").exists()


def test_a_link_in_a_folders_place_blocks_the_repair_until_it_is_gone(scene):
    outcome = scene.check("mkdir ../other; rm -r .agent; ln -s ../other .agent")
    assert (scene.state, os.listdir(scene.root / "../other")) == ("blocked", [])
    assert "is now a link" in outcome.unprotected[0].note
    assert not scene.check().unprotected
    scene.check("rm .agent")
    assert (scene.state, scene.text) == ("guarded", scene.RULES)


def test_a_guarded_link_comes_back_as_a_link_and_its_target_is_guarded_too(scene):
    scene.sh("cp $F AGENTS.md; ln -s AGENTS.md CLAUDE.md")
    scene.add(link := scene.root / "CLAUDE.md")
    scene.check(": > CLAUDE.md; rm CLAUDE.md")
    assert (os.readlink(link), link.read_text()) == ("AGENTS.md", scene.RULES)


@pytest.mark.parametrize("script", ["rm $F; mkdir $F", "rm $F; mkfifo $F", "truncate -s 5M $F"])
def test_what_cannot_be_kept_is_not_overwritten(scene, script):
    scene.sh(script)
    before = guarded_files.stamp(str(scene.file))
    scene.check()
    assert (scene.state, guarded_files.stamp(str(scene.file))) == ("blocked", before)


def test_a_repair_yields_to_a_save_that_comes_first(scene):
    path, old = str(scene.file), Content(b"old", stat.S_IFREG | 0o644)
    seen = guarded_files.stamp(path)
    scene.file.write_text("Saved.")
    assert not guarded_files.write(path, old, [], seen)
    assert not guarded_files.write(path, old, [], None)
    assert (scene.text, os.listdir(scene.file.parent)) == ("Saved.", ["RULES.md"])


def test_a_folder_gains_new_files_but_not_an_editors_temporary_files(scene):
    scene.add(scene.file.parent)
    scene.check(
        "cd .agent; mkdir in; for f in in/new.md $'\\xff.md' a~ .a.swp; do echo x > $f; done"
    )
    scene.check("ln -s in .agent/link")
    scene.check("rm -r .agent")
    assert sorted(os.listdir(bytes(scene.file.parent))) == [b"RULES.md", b"in", b"link", b"\xff.md"]
    assert (scene.file.parent / "link/new.md").read_text() == "x\n"


def test_a_folder_damaged_twice_is_one_lesson_and_one_message(scene):
    def told(script):
        outcome = scene.check(script)
        with database.open_database(scene.instance) as db:
            return notifications.notifications(db, outcome)

    scene.sh("cp $F .agent/MORE.md")
    scene.add(scene.file.parent)
    assert told("rm -r .agent") == []
    scene.ahead = 60
    (lesson,) = told("rm -r .agent")
    assert ".agent/*" in lesson.claim
    (message,) = told("rm -r .agent")
    assert message.text.endswith(f"ctx guard restore {scene.file.parent}")
