// `useChat` is this class with React's state.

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

await drive(async ({ url, headers, fetch, thread, prompts, approve = true, reason, answers = {} }) => {
  const asked = [];
  let responded = () => {};
  const chat = new Chat({
    id: thread,
    state: newState(),
    transport: new ai.DefaultChatTransport({ api: url, headers, fetch }),
    onFinish: () => setImmediate(responded),
    sendAutomaticallyWhen: (options) =>
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(options) ||
      ai.lastAssistantMessageIsCompleteWithToolCalls(options),
  });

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
    for (let part; !chat.error && (part = chat.lastMessage?.parts.find(waits));) await decide(part);
  }
  const filled = chat.messages.filter(({ parts }) => parts.length);
  if (filled.length) await ai.validateUIMessages({ messages: filled });
  return { messages: chat.messages, error: chat.error?.message ?? null, asked };
});
