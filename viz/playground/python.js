// Python in a worker, one request at a time. Stopping ends the worker, and starts another.
import { $, say } from "./dom.js";

let worker, ready, waiting;
let queue = Promise.resolve();
let round = 0; // Stop also drops the requests that were waiting their turn

const reply = () => new Promise((resolve, reject) => (waiting = { resolve, reject }));

function start() {
  // A worker that comes from a blob is bound by the page's policy, whatever the server says.
  const source = `import ${JSON.stringify(new URL("worker.js", import.meta.url).href)};`;
  const blob = new Blob([source], { type: "text/javascript" });
  worker = new Worker(URL.createObjectURL(blob), { type: "module" });
  worker.onerror = (event) => end(`Python could not be loaded. ${event.message ?? ""}`);
  worker.onmessage = ({ data }) => {
    if (data.failure) return end(data.failure);
    if (data.loading) return loading(data.loading, data.done);
    $("#progress").hidden = true;
    say("Python is ready.");
    waiting.resolve(data.answer);
  };
  loading("Python", 0);
  ready = reply();
  ready.catch((error) => say(error.message));
}

function loading(what, done) {
  Object.assign($("#progress"), { hidden: false, value: done });
  say(`Loading ${what}…`);
}

function end(why) {
  worker.terminate();
  worker = null;
  $("#progress").hidden = true;
  say(why);
  waiting.reject(new Error(why));
}

async function ask(request, asked) {
  if (asked !== round) throw new Error("Stopped.");
  if (!worker) start();
  await ready;
  say("Running…");
  $("#stop").hidden = false;
  try {
    worker.postMessage(request);
    return JSON.parse(await reply());
  } finally {
    $("#stop").hidden = true;
  }
}

// The result of that function of bridge/, which has an `error` if it failed.
export function call(name, input) {
  const asked = round;
  queue = queue.then(() => ask({ name, input }, asked)).catch((error) => ({ error: error.message }));
  return queue;
}

$("#stop").onclick = () => {
  round += 1;
  end("Stopped.");
  $("section:not([hidden]) .primary").focus();
};
start();
