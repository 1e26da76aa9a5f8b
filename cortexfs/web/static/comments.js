// Comments on the lines of a diff. Each is stored as it is typed, so a draft survives a reload.

const MAX_QUOTED = 40;
const review = () => document.getElementById("review");
const keyOf = (task) => `comments ${task}`;
const load = () => JSON.parse(localStorage.getItem(keyOf(review().dataset.task))) ?? {};

function store(change) {
  const all = load();
  change(all);
  localStorage.setItem(keyOf(review().dataset.task), JSON.stringify(all));
  showCount();
}

export const drafts = () => Object.values(load()).filter((c) => c.path && c.text.trim());
export const clear = (task) => localStorage.removeItem(keyOf(task));

function showCount() {
  const count = drafts().length;
  const text = count ? `Send ${count} comment${count > 1 ? "s" : ""}` : "Send reply";
  document.getElementById("send-comments").textContent = text;
}

const pathOf = (row) => row.closest(".file").dataset.path;
const isRemoved = (row) => row.classList.contains("del");
const signOf = (row) => (isRemoved(row) ? "-" : row.classList.contains("add") ? "+" : " ");
const quote = (row) => signOf(row) + row.querySelector("code").textContent;
// Side by side, an unchanged line is there twice.
const isTwin = (row) => signOf(row) === " " && row.matches(".pair > :first-child");
const allRows = () => [...review().querySelectorAll(".row")].filter((row) => !isTwin(row));

// The line that a comment is about, unless the agent has changed or moved it since.
function rowOf(comment) {
  const rows = review().querySelectorAll(`.row[data-line="${Number(comment.line)}"]`);
  return [...rows].findLast((row) => pathOf(row) === comment.path && quote(row) === comment.code.at(-1));
}

function place(id, comment) {
  let box = document.getElementById(`comment-${id}`);
  if (!box) {
    box = Object.assign(document.createElement("div"), { id: `comment-${id}`, className: "comment" });
    const label = document.createElement("label");
    const text = Object.assign(document.createElement("textarea"), { value: comment.text, rows: 2 });
    const remove = Object.assign(document.createElement("button"), { textContent: "Remove" });
    const lines = comment.first === comment.line ? "line" : `lines ${comment.first} to`;
    label.append(`Comment on ${comment.path}, ${lines} ${comment.line}`, text);
    box.append(label, remove);
    text.oninput = () => store((all) => (all[id] = { ...comment, text: text.value }));
    remove.onclick = () => (store((all) => delete all[id]), box.remove());
  }
  const row = rowOf(comment);
  const others = document.getElementById("other-comments");
  if (row && (!box.isConnected || others.contains(box))) (row.closest(".pair") ?? row).after(box);
  else if (!box.isConnected) others.append(box);
  return box;
}

export function show() {
  if (!review()) return;
  for (const [id, comment] of Object.entries(load())) {
    if (comment.path) place(id, comment);
    else review().querySelector(".verdict textarea").value = comment.text;
  }
  showCount();
}

let selected = [];
let anchor = null;
let cursor = null;

function select(row, isExtended) {
  if (!isExtended || !anchor?.isConnected || pathOf(anchor) !== pathOf(row)) anchor = row;
  const rows = allRows();
  const [from, to] = [rows.indexOf(anchor), rows.indexOf(row)].sort((a, b) => a - b);
  for (const other of selected) other.classList.remove("selected");
  selected = rows.slice(from, to + 1);
  for (const other of selected) other.classList.add("selected");
  cursor = row;
}

function startComment() {
  for (const text of review().querySelectorAll(".comment textarea")) {
    if (!text.value) text.closest(".comment").querySelector("button").click();
  }
  const last = selected.at(-1);
  const comment = {
    path: pathOf(last),
    first: Number(selected[0].dataset.line),
    line: Number(last.dataset.line),
    is_removed: isRemoved(last),
    code: selected.slice(-MAX_QUOTED).map(quote),
    text: "",
  };
  place(`${Date.now()}-${comment.line}`, comment).querySelector("textarea").focus();
}

document.addEventListener("click", (event) => {
  const row = event.target.closest("#review .no")?.parentElement;
  if (!row) return;
  select(isTwin(row) ? row.nextElementSibling : row, event.shiftKey);
  startComment();
});

document.addEventListener("input", ({ target }) => {
  if (target.matches("#review .verdict textarea")) store((all) => (all.whole = { text: target.value }));
});

document.addEventListener("keydown", (event) => {
  if (!review() || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const step = { j: 1, k: -1 }[event.key.toLowerCase()];
  if (step) {
    const rows = allRows();
    const row = rows[Math.max(0, rows.indexOf(cursor) + step)];
    if (row) select(row, event.shiftKey);
    row?.scrollIntoView({ block: "nearest" });
  } else if (event.key === "c" && cursor?.isConnected) {
    event.preventDefault();
    startComment();
  }
});
