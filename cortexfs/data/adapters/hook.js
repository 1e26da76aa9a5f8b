import { execFile } from "node:child_process";

const [program, ...words] = COMMAND;
const events = EVENTS;

// This never rejects, because a failed hook must not break the session.
const hook = (event, input) =>
  new Promise((resolve) => {
    if (!events.includes(event)) return resolve({});
    const timeout = event === "command" ? 0 : 60000; // That one may wait for the user.
    const child = execFile(program, [...words, event], { timeout }, (error, output) => {
      if (error && event === "command") return resolve({ reason: "the approval hook failed" });
      try {
        resolve(JSON.parse(output));
      } catch {
        resolve({});
      }
    });
    child.stdin?.on("error", () => {});
    child.stdin?.end(JSON.stringify(input));
  });

// The brief is fetched once for each session, so that the prompt's prefix stays the same.
const briefs = new Map();
const brief = (session, cwd) => {
  if (!briefs.has(session)) briefs.set(session, hook("start", { cwd, session_id: session }));
  return briefs.get(session).then((answer) => answer.context);
};

