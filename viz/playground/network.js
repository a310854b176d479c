// A small MLP and one sample: the picture, the worked solution, and descent.
import plugin from "@vscode/markdown-it-katex";
import markdownIt from "markdown-it";
import "katex/dist/katex.css";
import { $, changed, conclude, element, picture, report } from "./dom.js";
import { call } from "./python.js";

const section = $("#network");
const form = $("form", section);
const markdown = markdownIt().use(plugin.default ?? plugin).disable(["link", "image", "autolink"]);
let net; // as JSON has it; bridge.py checks it
let losses = []; // since the last edit
let edits = 0; // so that a late answer does not undo a newer one

export const isCode = false;
export const example = JSON.stringify({
  weights: [[[0.15, 0.2], [0.25, 0.3]], [[0.4, 0.45], [0.5, 0.55]]],
  biases: [[0.35, 0.35], [0.6, 0.6]],
  activations: ["sigmoid", "sigmoid"],
  x: [0.05, 0.1],
  y: [0.01, 0.99],
  loss: "half_squared_error",
  rate: 0.5,
});
export const get = () => JSON.stringify(net);
export const run = () => update({}, true);

export function set(text) {
  try {
    net = JSON.parse(text);
  } catch {
    net = null;
  }
  edited();
}

function edited() {
  edits += 1;
  losses = [];
  changed(section);
}

function bind(control, owner, key, read) {
  control.value = typeof owner[key] === "number" ? Number(owner[key].toPrecision(6)) : owner[key];
  control.oninput = () => {
    if (!control.validity.valid) return changed(section);
    owner[key] = read(control.value);
    edited();
    update({});
  };
  return control;
}

function menu(select, names, owner, key) {
  select.replaceChildren(...names.map((name) => new Option(name.replaceAll("_", " "), name)));
  return bind(select, owner, key, String);
}

function drawForm(names) {
  const number = (ariaLabel, owner, key) => {
    const input = element("input", { type: "number", step: "any", required: true, ariaLabel });
    return element("td", {}, bind(input, owner, key, Number));
  };
  const row = (head, ...cells) => element("tr", {}, element("th", {}, head), ...cells);
  const box = (legend, ...parts) => element("fieldset", {}, element("legend", {}, legend), ...parts);
  const vector = (name, xs) => row(name, ...xs.map((_, j) => number(`${name} ${j + 1}`, xs, j)));
  const layer = (W, k) => {
    const heads = [...W[0].map((_, j) => `from ${j + 1}`), "bias"].map((text) => element("th", {}, text));
    const neuron = (ws, i) => {
      const name = `layer ${k + 1}, neuron ${i + 1}`;
      const weights = ws.map((_, j) => number(`${name}, weight ${j + 1}`, ws, j));
      return row(`to ${i + 1}`, ...weights, number(`${name}, bias`, net.biases[k], i));
    };
    const activation = menu(element("select"), names.activations, net.activations, k);
    const table = element("table", {}, row("", ...heads), ...W.map(neuron));
    return box(`Layer ${k + 1}`, element("label", {}, "Activation ", activation), table);
  };
  const sample = element("table", {}, vector("input x", net.x), vector("target t", net.y));
  $("#numbers").replaceChildren(box("The sample", sample), ...net.weights.map(layer));
  $("#sizes").value = [net.x.length, ...net.biases.map((b) => b.length)].join(", ");
  menu($("#loss"), names.losses, net, "loss");
  bind($("#rate"), net, "rate", Number);
}

function drawLosses() {
  const [steps, top] = [losses.length - 1, Math.max(...losses) || 1];
  const since = steps ? ` after ${steps} step${steps > 1 ? "s" : ""}, from ${losses[0].toPrecision(6)}` : "";
  $("#loss-now").textContent = `The loss is ${losses.at(-1).toPrecision(6)}${since}.`;
  const points = losses.map((loss, k) => `${(100 * k) / Math.max(steps, 10)},${100 - (100 * loss) / top}`);
  $("#curve polyline").setAttribute("points", [points[0], ...points].join(" "));
}

let queue = Promise.resolve(); // each step starts from the weights that the one before it left

// `change` may ask for `steps` of descent, or for new weights in these `sizes`.
function update(change, redraws = false) {
  const asked = edits;
  queue = queue.then(async () => {
    if (asked !== edits) return;
    const result = await call("network", { net, ...change });
    if (asked !== edits) return;
    if (redraws && result.net) {
      net = result.net;
      drawForm(result.names);
      changed(section);
    }
    conclude(section, result);
    if (result.error) return;
    losses = [...losses.slice(0, -1), ...result.losses];
    drawLosses();
    $("#diagram").replaceChildren(picture(result.diagram, "The network, with each neuron's z, a and δ"));
    $("#cross-check").replaceChildren(...report(result.report));
    $("#solution").innerHTML = markdown.render(result.solution); // which lets no HTML through
  }).catch((error) => conclude(section, { error: error.message }));
}

function newWeights() {
  if (!$("#sizes").reportValidity()) return;
  edited();
  update({ sizes: $("#sizes").value.match(/\d/g).map(Number) }, true);
}

form.onsubmit = (event) => event.preventDefault();
$("#sizes").onchange = $("#draw").onclick = newWeights;
$("#step").onclick = () => form.reportValidity() && update({ steps: 1 }, true);
$("#steps-100").onclick = () => form.reportValidity() && update({ steps: 100 }, true);
