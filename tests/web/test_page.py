"""A user does the whole day in the page, in a real browser."""

import json
import re
import shlex
import threading

import pytest
from playwright.sync_api import expect

from harness import web
from harness.browser import chromium, opened, serving
from harness.instance import calls, unique, wait_for
from harness.provider import Provider, Say, tsh
from harness.tasks import Desk, shell

HOSTILE = '<img src=x onerror=alert(1)><script>alert(2)</script>"><b id=planted>'


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def site(ctx):
    with serving(ctx) as served:
        yield served


@pytest.fixture
def page(browser, site):
    with opened(browser, site) as tab:
        yield tab


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def visit(page, site, view, desk, name):
    page.goto(f"{site.origin}/{view}?task={desk.agent}/{name}")
    expect(page.get_by_role("heading", name=name)).to_be_visible()


def start(page, name, text, attempts=(), check=""):
    form = page.locator("#new-task")
    if form.get_attribute("open") is None:
        form.get_by_text("New task").click()
    form.get_by_label("Name").fill(name)
    form.get_by_label("What to do").fill(text)
    form.get_by_label("Check").fill(check)
    for number, model in enumerate(attempts, 1):
        form.get_by_label(f"Agent of attempt {number}").select_option("coder")
        form.get_by_label(f"Model of attempt {number}").fill(model)
    button(form, "Start").click()
    expect(page.locator(".result")).to_contain_text(f"Started {name}")


def day_model(gate):
    def respond(body):
        said = [message["content"] for message in body["messages"] if message["role"] == "user"]
        last = body["messages"][-1]
        if "document" in said[0]:
            steps = [tsh("user.ask", question="Deprecate it, or remove it?")]
            steps.append(tsh("shell.exec", cmd=f"echo {shlex.quote(last['content'])} > NEWS"))
            done = sum(message["role"] == "tool" for message in body["messages"])
            return Say(calls=[steps[done]]) if done < 2 else Say("Documented.")
        if last["role"] == "tool" or "failed" in last["content"]:
            return Say(f"Model {body['model']} has **finished**.", hold=gate)
        edits = {"good": "s/^5$/five of them/", "bad": "s/^5$/six/", "long": "s/.*/five &/"}
        edit = "s/five/FIVE five/" if len(said) > 1 else edits[body["model"]]
        return Say(calls=[tsh("shell.exec", cmd=f"sed -i '{edit}' a")])

    return respond


def test_the_day(fresh, browser):
    desk, gate = Desk(fresh), threading.Event()
    with (
        Provider(models=("good", "bad", "long")) as provider,
        serving(fresh, desk.project) as site,
        opened(browser, site) as page,
    ):
        provider.add_to(fresh).respond = day_model(gate)
        expect(page.get_by_text("No task is running or waiting")).to_be_visible()
        models = [f"{provider.name}/{model}" for model in provider.models]
        start(page, "flaky", "fix the flaky test", models, check="grep five a")
        start(page, "docs", "document the flag", models[:1])
        desk.ok("git switch -qc release; echo mine >> b; git commit -qam mine")

        page.get_by_label("Answer to docs").fill("deprecate")
        expect(page).to_have_title("(1) CortexFS")
        gate.set()  # What the user is typing stays, while the list changes around it.
        expect(page).to_have_title("(4) CortexFS")
        expect(page.locator(".tasks li").first).to_contain_text("Deprecate it, or remove it?")
        page.keyboard.type(" it\n")
        expect(page.locator("li", has_text="docs")).to_contain_text("Documented.")

        page.get_by_role("link", name="Compare").first.click()
        states = page.locator("tr", has_text="State").locator("td")
        expect(states).to_have_text(
            [re.compile(f"check {r}") for r in ("passed", "failed", "passed")]
        )
        expect(page.locator("td.diff").nth(1)).to_contain_text("six")
        for name in ("flaky-2", "flaky-3"):
            button(page, f"Drop {name}").click()
            expect(button(page, f"Drop {name}")).to_be_hidden()

        page.get_by_role("link", name="Review flaky-1").click()
        page.locator(".row.del .no").first.click()
        page.locator(".row.add .no").last.click(modifiers=["Shift"])
        page.keyboard.type("shout it")
        page.reload()
        expect(page.get_by_label("Comment on a, line 5")).to_have_value("shout it")
        button(page, "Send 1 comment").click()
        expect(page.locator("#step-4")).to_contain_text("has finished")
        assert (
            "a:5\n> -5\n> +five of them\nshout it"
            in provider.requests[-1]["messages"][-3]["content"]
        )

        expect(page.locator(".facts")).to_contain_text("done")
        page.get_by_role("link", name="Review", exact=True).click()
        page.get_by_role("link", name="Since my reply").click()
        expect(page.locator(".row.add mark")).to_have_text("FIVE ")
        page.get_by_role("link", name="Side by side").click()
        expect(page.locator(".pair", has_text="FIVE").locator("code")).to_have_text(
            ["five of them", "FIVE five of them"]
        )
        button(page, "Take").click()
        expect(page.locator(".result")).to_contain_text("Its check passed")
        page.get_by_role("link", name="Review docs").click()
        button(page, "Take").click()
        expect(page.get_by_text("No task is running or waiting")).to_be_visible()
        expect(page).to_have_title("CortexFS")

        page.get_by_role("link", name="Usage").click()
        expect(page.locator("tr", has_text=models[1])).to_be_visible()
    assert desk.ok("sed -n 5p a; tail -qn1 b NEWS") == "FIVE five of them\nmine\ndeprecate it\n"


def test_only_what_was_shown_is_taken_and_a_failed_check_shows_its_output(ctx, site, page):
    desk = Desk(ctx)
    name = desk.new(shell("echo x >> a"), "--check '! grep clash b'")
    desk.wait(name)
    visit(page, site, "review", desk, name)
    desk.reply(name, shell("echo unseen > extra"))
    expect(page.locator("#outdated")).to_be_visible()
    button(page, "Take").click()
    expect(page.locator(".result")).to_contain_text("changed since they were shown")
    page.get_by_text("Show them as they are now").click()
    expect(page.get_by_text("unseen")).to_be_visible()
    desk.ok("echo a clash >> b")
    button(page, "Take").click()
    expect(page.locator(".result pre")).to_contain_text("a clash")
    assert desk.ok("git status --porcelain") == " M b\n?? draft\n"


def test_a_task_is_followed_granted_stopped_rewound_and_branched(ctx, site, page):
    desk = Desk(ctx)
    steps = [shell("echo one > one"), calls(("job.add", {})), shell("echo two > two; sleep 600")]
    name = desk.new("\n".join(steps))
    visit(page, site, "steps", desk, name)
    expect(page.locator("#step-1")).to_contain_text("changed one")
    button(page, f"Grant to {desk.agent}").click()
    expect(page.locator("#refused")).to_be_hidden()
    assert "tool:job.add" in desk.ok(f"ctx policy show {desk.agent}")
    page.get_by_role("link", name="Terminal").click()
    expect(page.locator(".screen")).to_contain_text("sleep 600")
    page.get_by_role("link", name="Next request").click()
    expect(page.locator(".part").last).to_contain_text("message")
    page.get_by_role("link", name="Steps").click()
    button(page, "Stop").click()
    expect(page.locator(".facts")).to_contain_text("stopped")
    page.get_by_label("From step 1").click()
    button(page, "Rewind to step 1").click()
    expect(page.locator("#step-3")).to_contain_text("taken back")
    desk.ok("echo newer >> b")
    button(page, "Sync").click()
    expect(page.locator(".result")).to_contain_text("1 file")
    seen = desk.ok(f"cd $(ctx task path {name}); ls | grep -x -e one -e two; tail -n1 b")
    assert seen == "one\nnewer\n"


def test_a_step_is_branched_from(ctx, site, page):
    desk, other = Desk(ctx), unique("other")
    name = desk.new(shell("echo one > one", "echo two > two"))
    desk.wait(name)
    visit(page, site, "steps", desk, name)
    (step := page.locator("#step-1")).get_by_label("From step 1").click()
    step.get_by_label("Name of the new task").fill(other)
    step.get_by_label("What the new task should do").fill(shell("ls one two"))
    button(step, "Branch").click()
    expect(page.get_by_role("heading", name=other)).to_be_visible()
    assert re.search("two.*No such file.* one", desk.wait(other)["last_words"])


def test_enter_never_allows_a_call_and_a_dev_server_opens_without_the_token(ctx, site, page):
    desk = Desk(ctx)
    desk.ok(f"echo fs.write > $R/agent/{desk.agent}.d/approval")
    serve = (
        "python3 -m http.server 8123 > /tmp/log 2>&1 & "
        "curl -s --retry 30 --retry-connrefused localhost:8123/old/o; echo localhost:8123"
    )
    name = desk.new(shell(serve) + "\n" + calls(("fs.write", {"path": "no", "content": "x"})))
    visit(page, site, "steps", desk, name)
    page.get_by_label(f"What {name} should do instead").fill("leave it")
    page.keyboard.press("Enter")
    expect(page.locator(".facts")).to_contain_text("done")
    assert not desk.row(name)["files"]
    button(page, "Open").click()
    with page.context.expect_page() as opening:
        page.get_by_role("link", name="Port 8123").click()
    expect((server := opening.value).get_by_text("draft")).to_be_visible()
    assert server.evaluate("[document.cookie, localStorage.length, opener]") == ["", 0, None]
    button(page, "Close").click()
    expect(page.get_by_role("link", name="Port 8123")).to_be_hidden()


def test_whatever_an_agent_writes_stays_text(ctx, site, page, provider):
    desk = Desk(ctx, model=provider.model)
    markdown = (
        f"{HOSTILE} ![i](http://127.0.0.2:9/i.png) [a](javascript:alert(3)) \u202e"
        " &#x202e; <http://a.example/%E2%80%AE>\n\n|a|\n|:-:|"
    )
    write = f'h={shlex.quote(HOSTILE.replace("/", ""))}; echo "$h" | tee "$h.html" $\'\\xff.py\''
    provider.script += [Say(markdown, [tsh("shell.exec", cmd=write)])]
    provider.script += [Say(calls=[tsh("user.ask", question=HOSTILE)])]
    name = desk.new(HOSTILE, "--group hostile")
    desk.wait(name)
    desk.ok(f"ctx msg send user {shlex.quote(markdown)}; ctx memory add {shlex.quote(markdown)}")
    views = [
        f"{view}?task={desk.agent}/{name}" for view in ("steps", "review", "terminal", "request")
    ]
    for view in ("", *views, f"compare?group=hostile&project={desk.project}", "inbox?q=onerror"):
        page.goto(f"{site.origin}/{view}")
        expect(page.locator("main")).to_contain_text("<img src=x onerror=alert(1)>")
        assert not page.locator("main :is(img, script, #planted, [href^=javascript])").count()
        assert "\u202e" not in page.locator("main").text_content()
    desk.ok(f"ctx task drop {name}")


def test_a_long_diff_arrives_in_parts_and_is_cut_with_a_way_on(ctx, site, page):
    desk = Desk(ctx)
    name = desk.new(shell("seq 7000 > long.txt; echo end > z"))
    desk.wait(name)
    visit(page, site, "review", desk, name)
    page.get_by_role("link", name=re.compile("Go on with the next")).wait_for()
    first = page.evaluate("[...document.querySelectorAll('.row')].map((row) => row.textContent)")
    page.get_by_role("link", name=re.compile("Go on with the next")).click()
    expect(page.locator(".row").last).to_contain_text("end")
    rest = page.evaluate("[...document.querySelectorAll('.row')].map((row) => row.textContent)")
    assert first + rest == [*(f"{n}{n}" for n in range(1, 7001)), "1end"]

    # The first page was of an earlier version, so a take from this one would be unseen.
    desk.reply(name, shell("sed -i 1s/1/unseen/ long.txt"))
    page.reload()
    expect(page.get_by_text("has changed since its first page")).to_be_visible()
    expect(page.locator(".row").first).to_contain_text("unseen")


def test_a_review_needs_no_mouse_and_no_page_is_wider_than_a_phone(ctx, site, browser):
    desk = Desk(ctx)
    name = desk.new(shell(f"sed -i s/5/{'long' * 60}/ a"))
    desk.wait(name)
    phone = {"viewport": {"width": 375, "height": 700}, "color_scheme": "dark"}
    with opened(browser, site, **phone) as page:
        for view in ("tasks", "usage", "inbox", "steps", "terminal", "request", "review"):
            page.goto(f"{site.origin}/{view}?task={desk.agent}/{name}")
            page.locator("main h1").wait_for()
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, view
        page.keyboard.type("jjjjJcby keyboard")
        page.keyboard.press("Escape")
        button(page, "Send 1 comment").press("Enter")
        expect(page.locator(".told").last).to_contain_text("by keyboard")


def test_lessons_messages_and_the_guards_repairs_are_in_the_inbox(ctx, site, page):
    desk = Desk(ctx)
    desk.ok("echo rules > AGENTS.md; ctx guard add AGENTS.md; rm AGENTS.md")
    wait_for((desk.project / "AGENTS.md").exists)
    proposal = calls(("lesson.propose", {"text": "Run make before the tests."}))
    desk.ok(f"$R/agent/{desk.agent}; ctx msg send user 'The **build** is fixed.'", input=proposal)
    page.get_by_role("link", name="Inbox").click()
    expect(page.locator("#guard")).to_contain_text(f"{desk.project}/AGENTS.md")
    button(page.locator("article", has_text="Run make"), "Accept").click()
    expect(page.locator("#lessons")).to_contain_text("None.")
    assert "Run make" in desk.ok("ctx lesson ls --status accepted")
    button(message := page.locator("article", has_text="is fixed"), "Mark as read").click()
    expect(message).to_be_hidden()
    page.get_by_label("Search memory").fill("make tests")
    page.keyboard.press("Enter")
    expect(page.locator("#search")).to_contain_text("Run make before the tests.")
    desk.ok("ctx guard rm AGENTS.md")


def test_the_page_comes_back_after_a_restart_keeps_no_agent_awake_and_notifies(fresh, browser):
    desk = Desk(fresh)
    desk.ok(f"echo idle=0 >> $R/agent/{desk.agent}.d/limits")
    with serving(fresh) as site, opened(browser, site, permissions=["notifications"]) as page:
        expect(page.get_by_text("No task is running")).to_be_visible()
        desk.ok("ctx down")
        expect(page.get_by_text("start it with: ctx up")).to_be_visible()
        desk.ok("ctx up")
        expect(page.get_by_text("No task is running")).to_be_visible()
        page.evaluate("""() => {
            document.hasFocus = () => false;
            window.Notification = class { static permission = "granted";
                constructor(title) { window.notified = title } }
        }""")
        name = desk.new("hello", "--model debug/echo")
        wait_for(lambda: page.evaluate("window.notified") == f"{name}: done")
        for view in ("request", "terminal"):
            visit(page, site, view, desk, name)
        status = f"cat $R/agent/{desk.agent}.d/status"
        wait_for(lambda: page.title() and desk.ok(status).strip() == "sleeping")
        page.evaluate("localStorage.setItem('token', 'old')")
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text("Open the address")
        assert name not in json.dumps(page.content())


def test_a_host_is_allowed_for_the_project(ctx, site, page):
    desk = Desk(ctx)
    with web.serving("127.0.0.2") as server:
        name = desk.new(shell(f"curl -sf http://{server.at}/"))
        assert desk.wait(name)["state"] == "asks"
        visit(page, site, "steps", desk, name)
        button(page, "For this project").click()
        desk.until(name, state="done")
    assert f"network:{server.at} connect" in desk.ok("cat .ctx/project.toml")
