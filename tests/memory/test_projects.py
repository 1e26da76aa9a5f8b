"""Which folders share a project, and where its records are written."""

import shutil

import pytest

from cortexfs.memory import handoffs, lessons, notes
from cortexfs.memory.folder_identity import identity_of

TEMPLATE = "git init -q; git remote add origin git@example.org:us/template.git"


@pytest.fixture
def known(project):
    """A project on a filesystem that lets its folder be recognized."""
    if not identity_of(str(project.path)):
        pytest.skip("this filesystem does not record when a folder was made")
    return project


def test_two_projects_from_one_template_share_nothing_and_each_keeps_its_own(project):
    other, agent = project.another(), project.ctx.agent(model="debug/echo")
    project.ok(f"{TEMPLATE}; $R/agent/{agent} Acme pays the gnu late")
    lessons.teach(project.scope, "Feed the gnu.", "", False)
    other.ok(f"{TEMPLATE}; ctx memory add yak")
    assert other.found("gnu") == []
    project.ok("git remote set-url origin git@example.org:acme/shop.git; ctx memory add more")
    assert len(project.found("gnu")) == 2 and project.found("yak") == other.found("gnu") == []


def test_a_renamed_folder_keeps_its_memory_and_its_old_path_gets_none(known):
    known.ok(f"{TEMPLATE}; ctx memory add lemur")
    successor = known.another()
    successor.path, known.path = known.path, known.path.rename(f"{known.path}-acme")
    successor.path.mkdir()
    successor.ok(f"{TEMPLATE}; ctx memory add ibis")
    assert known.found("lemur") == ["lemur"] and successor.found("lemur") == []
    known.ok("ctx memory add lemur again")
    assert len(known.found("lemur")) == 2 and known.found("ibis") == []


def test_a_new_folder_at_a_removed_ones_path_is_a_new_project(known):
    notes.add(known.scope, "lemur")
    known.path.rmdir()
    known.another()
    known.path.mkdir()
    assert known.found("lemur") == []
    known.ok(f"ctx project move {known.home.name}")
    assert known.found("lemur") == ["lemur"]


def test_a_repository_that_is_cloned_again_in_its_place_keeps_its_memory(project):
    project.ok(f"{TEMPLATE}; ctx memory add lemur")
    shutil.rmtree(project.path)
    project.path.mkdir()
    project.ok(TEMPLATE)
    assert project.found("lemur") == ["lemur"]


def test_a_clone_joins_a_project_and_leaves_with_its_sessions(project):
    clone, agent = project.another(), project.ctx.agent(model="debug/echo")
    notes.add(project.scope, "koala")
    clone.ok(f"ctx project join {project.home.name}; $R/agent/{agent} wombat")
    assert clone.found("koala") == ["koala"] and project.found("wombat")
    clone.ok("ctx project leave")
    assert clone.found("koala") == project.found("wombat") == [] != clone.found("wombat")
    assert "no other folder" in clone.fails(2, "ctx project leave")


def test_in_a_space_the_clones_of_one_remote_share_a_project(project):
    clone = project.another()
    project.ok(f"{TEMPLATE}; ctx shared new clones; ctx memory add --space clones okapi")
    assert "okapi" in clone.ok(f"{TEMPLATE}; ctx memory search --space clones okapi")


def test_a_clone_is_written_only_after_this_user_asks_for_it(project):
    theirs = notes.add(project.scope, "newt theirs")
    handoffs.write(project.scope, ["a"], ["b"], [])
    project.ok("ctx project in-repo")
    clone = project.another()
    clone.ok(f"cp -r {project.path}/.ctx .")
    clone.ok(f"ctx memory add newt private; ctx memory add --supersedes {theirs} newt mine")
    assert "ctx project in-repo" in clone.fails(13, "ctx handoff close")
    assert "ctx project in-repo" in clone.fails(13, f"ctx memory archive {theirs}")
    lessons.teach(clone.scope, "Feed the toad.", "", False)
    handoffs.write(clone.scope, ["c"], ["d"], [])
    clone.ok(f"diff -r {project.path}/.ctx .ctx")
    assert sorted(clone.found("newt")) == ["newt mine", "newt private"]
    clone.ok("ctx project in-repo; ctx memory add newt shared; grep -r 'newt shared' .ctx")


def test_a_renamed_parent_takes_its_projects_along_and_a_restored_one_keeps_them(known):
    parent = known.path
    (parent / "app").mkdir()
    known.path = parent / "app"
    notes.add(known.scope, "lemur")
    old = parent.rename(f"{parent}-old")
    shutil.copytree(old, parent)
    assert known.found("lemur") == []
    shutil.rmtree(old)
    assert known.found("lemur") == ["lemur"]
