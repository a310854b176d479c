// Switches between the views, and keeps the input in the address, after the # that no server sees.
import "./style.css";
import { $, say } from "./dom.js";
import * as expression from "./expression.js";
import * as network from "./network.js";
import * as script from "./script.js";

const views = new Map(Object.entries({ expression, network, script }));
const opened = new Set();
let current, timer;

function writeAddress() {
  clearTimeout(timer);
  const view = views.get(current);
  const fields = view.get() === view.example ? { view: current } : { view: current, input: view.get() };
  history.replaceState(null, "", `#${new URLSearchParams(fields)}`);
}

// The tab remembers each view's input, so that a reload loses none. A browser may forbid that.
function remembered(name, input) {
  try {
    return input === undefined ? sessionStorage.getItem(name) : sessionStorage.setItem(name, input);
  } catch {
    return null;
  }
}

function open(name, input = remembered(name) ?? views.get(name).example) {
  const view = views.get(name);
  opened.add(name);
  view.set(input);
  if (!view.isCode || input === view.example) return view.run();
  const run = $(`#${name} .run`).textContent;
  $(`#${name} .notice`).textContent = `This code came from a link, or from earlier. Read it, and then press ${run}.`;
}

// So that the browser's Back gives the input back.
function keepInHistory() {
  writeAddress();
  history.pushState(null, "");
}

function show(name) {
  current = name;
  for (const each of views.keys()) {
    $(`#${each}`).hidden = each !== name;
    $(`[data-view=${each}]`).ariaCurrent = each === name;
  }
}

function readAddress(isReload) {
  const fields = new URLSearchParams(location.hash.slice(1));
  show(views.has(fields.get("view")) ? fields.get("view") : "expression");
  const input = (isReload ? remembered(current) : null) ?? fields.get("input");
  if (input !== null || !opened.has(current)) open(current, input ?? undefined);
}

async function share() {
  writeAddress();
  try {
    await navigator.clipboard.writeText(location.href);
    say("The link is copied. It holds your input.");
  } catch {
    say("The link is in the address bar. It holds your input.");
  }
}

for (const name of views.keys()) {
  $(`[data-view=${name}]`).onclick = () => {
    show(name);
    if (!opened.has(name)) open(name);
    else if (!views.get(name).isCode) views.get(name).run(); // Stop may have dropped its request
    writeAddress();
  };
  $(`#${name} .reset`).onclick = () => {
    keepInHistory();
    open(name, views.get(name).example);
    writeAddress();
  };
  $(`#${name} .share`).onclick = share;
  $(`#${name}`).addEventListener("replacing", keepInHistory);
  $(`#${name}`).addEventListener("edited", () => {
    remembered(name, views.get(name).get());
    clearTimeout(timer);
    timer = setTimeout(writeAddress, 500); // Safari limits how often
  });
}
addEventListener("hashchange", () => readAddress(false));
readAddress(performance.getEntriesByType("navigation")[0]?.type === "reload");
