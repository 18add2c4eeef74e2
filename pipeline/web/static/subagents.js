// What is known of a conversation's subagents.
//
// One that works in the background starts in one turn and ends in a later one, and each of those turns has a
// row for it. They share what they learn here, in whichever order the turns are loaded.

export class Subagents {
  #known = new Map(); // by task id

  /** Takes note of a `subagent_started` or `subagent_completed` event, and updates that subagent's rows. */
  take({ type, task_id, agent, description, background, status, usage }) {
    const { facts, calls } = this.#entry(task_id);
    Object.assign(facts, type === "subagent_started" ? { agent, description, background } : { status, usage });
    for (const call of calls) call.update({ subagent: facts });
  }

  /** Makes `call` a row of the subagent. */
  attach(task, call) {
    const { facts, calls } = this.#entry(task);
    calls.push(call);
    call.update({ subagent: facts });
  }

  facts(task) {
    return this.#entry(task).facts;
  }

  #entry(task) {
    if (!this.#known.has(task)) this.#known.set(task, { facts: {}, calls: [] });
    return this.#known.get(task);
  }
}
