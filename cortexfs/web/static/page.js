// Fetches each page's HTML from the server, keeps it up to date, and sends its forms.
// The server escapes all text. Nothing here builds HTML from a string of its own.

import * as comments from "/comments.js";

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Storage belongs to one origin, port included, so an agent's dev server cannot read the token.
function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    localStorage.setItem("token", given);
    history.replaceState(null, "", location.pathname + location.search);
  }
  return given;
}

function setOffline(text) {
  byId("offline").textContent = text;
  byId("offline").hidden = !text;
}

async function api(path, options = {}) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  let response;
  try {
    response = await fetch(`/api/${path}`, { ...options, headers });
  } catch (error) {
    if (error.name !== "AbortError") {
      setOffline("ctx web is not answering. Start it again, and open the address that it prints.");
    }
    throw error;
  }
  const isRefused = [401, 403].includes(response.status);
  setOffline(isRefused ? await response.text() : "");
  if (isRefused) throw new Error("refused");
  return response;
}

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

// Makes `old` like `fresh`, and keeps what the user has typed, opened or selected in it.
function update(old, fresh) {
  const kept = new Map([...old.children].filter((node) => node.id).map((node) => [node.id, node]));
  const wanted = new Set([...fresh.children].map((node) => node.id));
  for (const [id, node] of kept) if (!wanted.has(id)) node.remove();
  let next = old.firstChild;
  for (const node of [...fresh.childNodes]) {
    const isAlike = next && !next.id && next.nodeName === node.nodeName;
    const isSameForm = next?.dataset?.action === node.dataset?.action;
    const match = node.id ? kept.get(node.id) : isAlike && isSameForm && next;
    if (match) updateNode(match, node);
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match || node, next);
  }
  while (next) {
    const rest = next.nextSibling;
    next.remove();
    next = rest;
  }
}

function updateNode(old, fresh) {
  if (old.isEqualNode(fresh) || old.dataset?.keep !== undefined) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !["open", "aria-busy"].includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, fresh);
}

function colorScreen() {
  for (const part of main.querySelectorAll(".screen span")) {
    part.style.color = part.dataset.front ?? "";
    part.style.backgroundColor = part.dataset.back ?? "";
  }
}

const view = () => `${location.pathname.slice(1) || "tasks"}${location.search}`;

async function loadMore() {
  for (let more; (more = main.querySelector("[data-more]")); ) {
    const html = await (await api(`view${more.dataset.more}`)).text();
    if (!more.isConnected) return;
    more.replaceWith(parse(html));
    comments.show();
  }
}

let shown = null;

// A diff under review holds still, so that what is taken is what was shown.
async function loadView(isForced) {
  const wanted = view();
  if (shown === wanted && main.querySelector("[data-still]") && !isForced) return;
  const content = parse(await (await api(`view/${wanted}`)).text());
  if (wanted !== view()) return;
  const wasAtEnd = scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 40;
  if (shown === wanted && !content.querySelector("[data-still]")) {
    update(main, content);
    if (wasAtEnd && byId("steps")) scrollTo(0, document.body.scrollHeight);
  } else {
    main.replaceChildren(content);
    if (shown !== null && shown !== wanted) {
      main.focus();
      scrollTo(0, 0);
    }
    comments.show();
    loadMore().catch(() => {});
  }
  shown = wanted;
  colorScreen();
}

let announced = null;

async function loadSummary() {
  const review = byId("review");
  const query = review ? new URLSearchParams({ task: review.dataset.task }) : "";
  const { waiting, version } = await (await api(`summary?${query}`)).json();
  if (!waiting) return;
  document.title = waiting.length ? `(${waiting.length}) CortexFS` : "CortexFS";
  byId("count").textContent = waiting.length;
  byId("count").hidden = !waiting.length;
  if (review?.isConnected) byId("outdated").hidden = version === review.dataset.version;
  const keyOf = (task) => `${task.id} ${task.state} ${task.text}`;
  if (announced && window.Notification?.permission === "granted" && !document.hasFocus()) {
    for (const task of waiting.filter((task) => !announced.has(keyOf(task)))) {
      const note = new Notification(`${task.name}: ${task.state}`, { body: task.text, tag: task.id });
      note.onclick = () => (window.focus(), go(`/steps?task=${encodeURIComponent(task.id)}`));
    }
  }
  announced = new Set(waiting.map(keyOf));
}

let isLoading = false;
let isOutdated = false;
let mustReplace = false;
let pollTimer = 0;

// Changes that come during a load cause one more, after a pause as long as that load took.
async function refresh(isForced = false) {
  isOutdated = true;
  mustReplace ||= isForced;
  if (isLoading) return;
  isLoading = true;
  while (isOutdated) {
    const [began, replaces] = [performance.now(), mustReplace];
    isOutdated = mustReplace = false;
    try {
      if (!document.hidden || shown !== view()) await loadView(replaces);
      await loadSummary();
    } catch {
      if (shown === null) main.replaceChildren();
    }
    if (isOutdated && shown === view()) await sleep(Math.min(performance.now() - began, 2000));
  }
  isLoading = false;
  main.removeAttribute("aria-busy");
  clearTimeout(pollTimer);
  if (main.querySelector("[data-poll]") && !document.hidden) pollTimer = setTimeout(refresh, 200);
}

let stream = null;

// A browser allows six connections to one server, so of the hidden tabs only the list keeps one.
async function follow() {
  stream?.abort();
  const own = (stream = new AbortController());
  const task = new URLSearchParams(location.search).get("task");
  const query = task ? new URLSearchParams({ task }) : "";
  while (!own.signal.aborted && !(document.hidden && task)) {
    try {
      const reader = (await api(`events?${query}`, { signal: own.signal })).body.getReader();
      while (!(await reader.read()).done) refresh();
    } catch {
      // `api` has said what is wrong.
    }
    await sleep(1000);
  }
}

function show() {
  main.setAttribute("aria-busy", "true");
  for (const link of document.querySelectorAll("#top a:not(.brand)")) {
    const page = ["/usage", "/inbox"].includes(location.pathname) ? location.pathname : "/";
    link.ariaCurrent = link.pathname === page ? "page" : null;
  }
  refresh(true);
  follow();
}

function go(url) {
  if (new URL(url, location).href !== location.href) history.pushState(null, "", url);
  show();
}

async function send(form, button) {
  const fields = {};
  for (const field of [...form.querySelectorAll("[name]:not(button)"), button]) {
    if (!field?.name) continue;
    if (field.dataset.list === undefined) fields[field.name] = field.value;
    else (fields[field.name] ??= []).push(field.value);
  }
  const isReview = form.dataset.action === "reply" && byId("review");
  if (isReview) fields.comments = comments.drafts();
  const task = fields.task;
  form.setAttribute("aria-busy", "true");
  try {
    const body = JSON.stringify(fields);
    const answer = await (await api(`do/${form.dataset.action}`, { method: "POST", body })).json();
    const result = parse(answer.html).firstElementChild;
    byId("results").replaceChildren(result);
    result.querySelector("pre")?.scrollTo(0, Number.MAX_SAFE_INTEGER);
    if (answer.ok) {
      setTimeout(() => result.remove(), 8000);
      if (isReview) comments.clear(task);
      form.reset();
      form.closest("details")?.removeAttribute("open");
    }
    if (answer.go && form.isConnected) go(answer.go);
    else refresh(answer.ok);
  } finally {
    form.removeAttribute("aria-busy");
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.dataset.go) go(`${form.dataset.go}?${new URLSearchParams(new FormData(form))}`);
  else if (!form.hasAttribute("aria-busy")) send(form, event.submitter).catch(() => {});
});

document.addEventListener("click", (event) => {
  event.target.closest(".result .close")?.parentElement.remove();
  const link = event.target.closest("a[data-page]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go(link.href);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
  if (event.key === "Escape") byId("results").replaceChildren();
});

byId("notify").hidden = window.Notification?.permission !== "default";
byId("notify").onclick = () => Notification.requestPermission().then(() => byId("notify").remove());
addEventListener("popstate", () => shown === view() || show());
addEventListener("hashchange", () => takeToken() && show());
// Your own edits can change whether a task merges, and nothing reports those.
addEventListener("focus", () => refresh());
document.addEventListener("visibilitychange", follow);
takeToken();
show();
