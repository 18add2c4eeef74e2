// The class that every framework's `useChat` wraps, or with `react` the hook itself.

import { drive, load } from "./drive.mjs";

const ai = await load("ai");

class Chat extends ai.AbstractChat {}

const newState = () => ({
  status: "ready",
  messages: [],
  snapshot: (value) => structuredClone(value),
  pushMessage(message) {
    this.messages = [...this.messages, structuredClone(message)];
  },
  replaceMessage(index, message) {
    this.messages = this.messages.with(index, structuredClone(message));
  },
});

/** What the hook returned when the component was last rendered. It resumes on mounting, as in the docs. */
async function mount(options) {
  const [{ useChat }, React, renderer] = await Promise.all(
    ["@ai-sdk/react", "react", "react-test-renderer"].map(load),
  );
  const { transport } = options;
  const resumed = new Promise((resolve) => {
    const reconnect = transport.reconnectToStream.bind(transport);
    transport.reconnectToStream = (request) => reconnect(request).finally(() => setImmediate(resolve));
  });
  const chat = {};
  function Component() {
    Object.assign(chat, useChat({ ...options, resume: true }));
    return null;
  }
  renderer.create(React.createElement(Component));
  await resumed;
  return chat;
}

await drive(async ({ url, headers, fetch, thread, prompts, react, approve = true, reason, answers = {} }) => {
  const asked = [];
  let responded = () => {};
  const options = {
    id: thread,
    transport: new ai.DefaultChatTransport({ api: url, headers, fetch }),
    onFinish: () => setImmediate(responded),
    sendAutomaticallyWhen: (options) =>
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(options) ||
      ai.lastAssistantMessageIsCompleteWithToolCalls(options),
  };
  const chat = react ? await mount(options) : new Chat({ ...options, state: newState() });

  // If the SDK does not send the decision by itself, node exits on this promise with status 13.
  async function decide(part) {
    asked.push(part);
    const response = new Promise((resolve) => (responded = resolve));
    const call = { tool: part.toolName, toolCallId: part.toolCallId };
    if (part.approval)
      await chat.addToolApprovalResponse({ id: part.approval.id, approved: approve, reason });
    else if (answers) await chat.addToolOutput({ ...call, output: answers });
    else await chat.addToolOutput({ ...call, state: "output-error", errorText: "Skipped" });
    await response;
  }

  const waits = (part) =>
    part.state === "approval-requested" || (part.state === "input-available" && !part.providerExecuted);
  for (const prompt of prompts) {
    if (prompt === "/regenerate") await chat.regenerate();
    else if (prompt === "/resume") await chat.resumeStream();
    else await chat.sendMessage(typeof prompt === "string" ? { text: prompt } : prompt);
    for (let part; !chat.error && (part = chat.messages.at(-1)?.parts.find(waits));) await decide(part);
  }
  const filled = chat.messages.filter(({ parts }) => parts.length);
  if (filled.length) await ai.validateUIMessages({ messages: filled });
  return { messages: chat.messages, error: chat.error?.message ?? null, asked };
});
