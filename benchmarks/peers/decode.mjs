// node decode.mjs PACKAGE URL FRAMES: prints the CPU seconds that decoding that many frames takes.
import { pathToFileURL } from "node:url";

// @opencode/client expects Node 22.
Promise.withResolvers ??= () => {
  const parts = {};
  parts.promise = new Promise((resolve, reject) => Object.assign(parts, { resolve, reject }));
  return parts;
};

const [name, baseUrl, frames] = process.argv.slice(2);
const entry = { "@opencode-ai/sdk": "dist/client.js", "@opencode/client": "dist/promise/index.js" }[name];
const peer = await import(pathToFileURL(`node_modules/${name}/${entry}`));

async function read() {
  const stream = peer.OpenCode
    ? peer.OpenCode.make({ baseUrl }).event.subscribe()
    : (await peer.createOpencodeClient({ baseUrl }).event.subscribe()).stream;
  const before = process.cpuUsage();
  let count = 0;
  for await (const event of stream) if (event.type && ++count === Number(frames)) break;
  if (count !== Number(frames)) throw new Error(`${count} of ${frames} frames`);
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1e6;
}

console.log(Math.min(await read(), await read())); // the second finds the code compiled
process.exit();
