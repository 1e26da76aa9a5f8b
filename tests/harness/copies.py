"""A small git project, and an agent that works on a private copy of it."""

STATE = """find . -path ./.git -prune -o -printf '%p %y %m %l\\n' | sort
    find . -path ./.git -prune -o -type f -exec sha256sum {} + | sort"""
PROJECT = r"""
    git init -q; git config user.name U; git config user.email u@example.org
    mkdir -p src/deep old; seq 9 > a; seq 9 > b; echo d > src/deep/d; echo o > old/o
    printf '\0\1' > blob; ln -s a link; echo build/ > .gitignore; git add -A; git commit -qm first
    mkdir build; echo built > build/out; echo draft > draft"""


def project_in(ctx):
    project = ctx.folder()
    ctx.ok(PROJECT, cwd=project)
    return project


def agent_in(ctx, *rights, kind="on"):
    agent = ctx.agent(*rights)
    ctx.ok(f"echo {kind} > $R/agent/{agent}.d/isolate")
    return agent


def work(ctx, agent, project, session, cmd, flags=""):
    """Run a command in the session, and return its output."""
    return ctx.call(agent, "shell.exec", {"cmd": cmd}, f"-s {session} {flags}", cwd=project)[
        "content"
    ]


def add_packages(ctx, project, folder="node_modules"):
    """Add an ignored folder that is large enough for copies to share it."""
    script = f"""echo {folder.rpartition("/")[2]}/ >> .git/info/exclude
        mkdir -p {folder}/{{many,left,.vite/deps}}; cd {folder}; touch many/{{1..1001}}
        echo left > left/index.js; echo cached > .vite/deps/chunk.js"""
    ctx.ok(script, cwd=project)


def folder_of(ctx, agent, session):
    return ctx.ok(f"ctx agent path {agent} -s {session}").strip()
