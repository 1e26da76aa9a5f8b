// Tell CortexFS what opencode uses under its own login, as the records that Claude Code exports.
const { url, token } = RECEIVER;

let sent = Promise.resolve();
// Reports go in order, and a failed one must not break the session.
const send = (reports) => {
  if (!reports.length) return;
  const attribute = ([key, value]) => ({ key, value: { stringValue: String(value ?? "") } });
  const logRecords = reports.map((report) => ({ attributes: Object.entries(report).map(attribute) }));
  const body = JSON.stringify({ resourceLogs: [{ scopeLogs: [{ logRecords }] }] });
  const request = { method: "POST", headers: { "x-api-key": token }, body };
  sent = sent
    .then(() => fetch(url, { ...request, signal: AbortSignal.timeout(60000) }))
    .then((response) => response.text())
    .catch(() => {});
};

const usage = (model, { tokens, cost }) => ({
  "event.name": "api_request",
  model,
  input_tokens: tokens.input,
  output_tokens: tokens.output + tokens.reasoning,
  reasoning_tokens: tokens.reasoning,
  cache_read_tokens: tokens.cache.read,
  cache_creation_tokens: tokens.cache.write,
  cost_usd: cost,
});

const call = ({ callID, tool, state }) => ({
  "event.name": "tool_result",
  tool_use_id: callID,
  tool_name: tool,
  tool_input: JSON.stringify(state.input),
  output: (state.output ?? state.error ?? "").slice(0, 4096).toWellFormed(),
  success: state.status === "completed" && !state.metadata?.exit,
});

// Only replies that are being written count. A fork or a compaction announces old parts again.
const replies = new Map();

const noteMessage = ({ id, role, modelID, time }) => {
  if (role !== "assistant") return;
  if (time.completed) {
    send([...(replies.get(id)?.calls.values() ?? [])]);
    replies.delete(id);
  } else if (!replies.has(id)) {
    replies.set(id, { model: modelID, calls: new Map(), words: "" });
  }
};

const notePart = (part) => {
  const reply = replies.get(part.messageID);
  if (!reply) return;
  if (part.type === "text") {
    reply.words = part.text;
  } else if (part.type === "tool" && ["completed", "error"].includes(part.state.status)) {
    reply.calls.set(part.id, call(part));
  } else if (part.type === "step-finish") {
    const reports = [usage(reply.model, part), ...reply.calls.values()];
    const response = reply.words.slice(0, 4096).toWellFormed();
    if (response) reports.push({ "event.name": "assistant_response", response });
    reply.calls.clear();
    send(reports);
  }
};

export const CortexFSReports = async () => ({
  event: async ({ event }) => {
    if (event.type === "message.updated") noteMessage(event.properties.info);
    if (event.type === "message.part.updated") notePart(event.properties.part);
  },
  // Nothing waits for an event's handler. So the next model call waits here, and so does the exit.
  "chat.params": () => sent,
  dispose: () => sent,
});
