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

function open(name, input = views.get(name).example) {
  const view = views.get(name);
  const waits = view.isCode && input !== view.example;
  const run = $(`#${name} .run`)?.textContent;
  opened.add(name);
  view.set(input);
  if (waits) $(`#${name} .notice`).textContent = `This code came from a link. Read it, and then press ${run}.`;
  else view.run();
}

function show(name) {
  current = name;
  for (const each of views.keys()) {
    $(`#${each}`).hidden = each !== name;
    $(`[data-view=${each}]`).ariaCurrent = each === name;
  }
}

function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  show(views.has(fields.get("view")) ? fields.get("view") : "expression");
  if (fields.has("input") || !opened.has(current)) open(current, fields.get("input") ?? undefined);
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
    writeAddress();
  };
  $(`#${name} .reset`).onclick = () => {
    writeAddress();
    history.pushState(null, ""); // so that the browser's Back gives the input back
    open(name);
    writeAddress();
  };
  $(`#${name} .share`).onclick = share;
  $(`#${name}`).addEventListener("edited", () => {
    clearTimeout(timer);
    timer = setTimeout(writeAddress, 500); // Safari limits how often
  });
}
addEventListener("hashchange", readAddress);
readAddress();
