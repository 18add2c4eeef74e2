import { drive, load } from "./drive.mjs";

const { HttpAgent } = await load("@ag-ui/client");

await drive(async ({ url, headers, fetch, thread, prompts, approve = true, reason, answers = {} }) => {
  const agent = new HttpAgent({ url, headers, fetch, threadId: thread, initialState: { theirs: true } });
  const events = [];
  const asked = [];
  agent.subscribe({ onEvent: ({ event }) => void events.push(event) });

  function decide(interrupt) {
    asked.push(interrupt);
    const payload = interrupt.reason === "tool_call" ? { approved: approve, reason } : answers;
    return {
      interruptId: interrupt.id,
      ...(payload ? { status: "resolved", payload } : { status: "cancelled" }),
    };
  }

  let error = null;
  try {
    for (const content of prompts) {
      agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
      await agent.runAgent();
      while (events.at(-1).outcome?.type === "interrupt") {
        await agent.runAgent({ resume: agent.pendingInterrupts.map(decide) });
      }
    }
  } catch (thrown) {
    error = thrown.message;
  }
  return { messages: agent.messages, state: agent.state, events, error, asked };
});
