"""The API formats that clients of the front may speak.

The request is translated, and so is the answer. Nothing in the history is refused, since the client
would send it again with every later message.

- Carried: Instructions, text, images and PDFs as data, function tools and their calls and results,
  `tool_choice`, a JSON schema, `temperature`, `top_p`, the output limit, effort, stop sequences,
  usage and errors.
- Turned into functions: `custom` and `namespace` tools; OpenAI's `tool_search`, `shell`,
  `local_shell` and `apply_patch`; Anthropic's `bash`, `text_editor` and `memory`. Deferred tools
  are declared at once.
- Replaced by text: A PDF for a model that takes none, by its text. By a note to the model: an image
  that it refuses, a file given by URL or id, audio, a tool that the provider would run and its
  earlier results, and any content of an unknown type. A call without a result gets one, and a
  result without a call becomes a message.
- Ignored: Hints, such as cache markers, `metadata`, `store`, `strict`, `context_management` and a
  thinking budget. `seed` is ignored where the provider has none.
- Refused with 400, by name: A request whose only or chosen tool cannot be carried, `n` above 1,
  `logprobs`, `logit_bias`, penalties, `top_k`, `previous_response_id`, `conversation` and
  `compaction_trigger`.

Text and reasoning stream as they come. A tool call is sent once it is complete, and a keep-alive
every 15 seconds fills the wait. It opens a stream only after a minute, so that a refusal keeps its
status. If the client forbids parallel calls, it gets only the first. A model's signed reasoning
stays in the server's memory, and returns to that model with the tool's result.
"""
