"""An agent as editors drive it, over the Agent Client Protocol.

What each thing in the editor does:

- A prompt: It may hold text, images and files. Text and reasoning stream back.
- Tool calls: Each shows its status and result. `fs.write` and `fs.replace` show a diff, and
  `plan.update` the plan.
- A permission: The editor asks for tools in the agent's `approval` file, and for hosts that have no
  rule.
- Plan mode: The sandbox mounts the user's files read-only.
- Cancel: The model's stream and the running command stop. Closing the editor cancels too.
- Earlier threads: The editor can list and load the project's sessions, also those from a shell.
"""
