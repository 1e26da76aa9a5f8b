export const CortexFS = async ({ directory: cwd, client }) => ({
  "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
    const text = await brief(sessionID, cwd);
    if (text) system.push(text);
  },
  "chat.message": async ({ sessionID }, { message, parts }) => {
    const said = parts.filter((part) => part.type === "text" && !part.synthetic);
    await brief(sessionID, cwd);
    const prompt = said.map((part) => part.text).join("\n");
    const session = await client?.session.get({ path: { id: sessionID } }).catch(() => {});
    const agent_id = session?.data?.parentID && sessionID;
    const { context: text } = await hook("prompt", { cwd, session_id: sessionID, agent_id, prompt });
    if (!text) return;
    const id = `${parts.at(-1).id}m`;
    parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
  },
  "tool.execute.before": async ({ tool, sessionID }, { args }) => {
    if (!/edit|write|patch|^bash$/.test(tool)) return;
    const event = { cwd, session_id: sessionID, tool_name: tool, tool_input: args };
    const { reason } = await hook(tool === "bash" ? "command" : "edit", event);
    if (reason) throw new Error(reason);
  },
  // `opencode run` does not wait for events at its end, but it does wait for this.
  "experimental.text.complete": async ({ sessionID }, { text }) => {
    await hook("answer", { cwd, session_id: sessionID, text });
  },
  event: async ({ event }) => {
    const part = event.type === "message.part.updated" && event.properties.part;
    if (part?.type !== "tool") return;
    const { status, input, output, error, metadata, time } = part.state;
    // A part is updated again when it is compacted.
    if (time?.compacted || !(status === "error" || (status === "completed" && metadata?.exit))) return;
    await hook("tool", {
      cwd,
      session_id: part.sessionID,
      tool_name: part.tool,
      tool_input: input,
      tool_response: { output, error, exit_code: metadata?.exit },
    });
  },
});
