// A small MLP and one sample: the picture, the worked solution, and descent.
import plugin from "@vscode/markdown-it-katex";
import markdownIt from "markdown-it";
import "katex/dist/katex.css";
import { $, changed, conclude, element, picture, report } from "./dom.js";
import { call } from "./python.js";

const section = $("#network");
const form = $("form", section);
const markdown = markdownIt().use(plugin.default ?? plugin).disable(["link", "image", "autolink"]);
const SIZES = new RegExp(`^${$("#sizes").pattern}$`);
let net; // the form's controls write into it
let names = { activations: [], losses: [] }; // the library's, once it has loaded
let losses = []; // since the last edit
let edits = 0; // so that a late answer does not undo a newer one
let queue = Promise.resolve(); // each step starts from the weights that the one before it left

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
export const run = () => update(0);

export function set(text) {
  try {
    const given = JSON.parse(text);
    const sizes = sizesOf(given);
    if (!SIZES.test(sizes) || JSON.stringify(resized(given, sizes)) !== text) throw new Error();
    net = given;
    $(".notice", section).textContent = "";
  } catch {
    net = JSON.parse(example);
    $(".notice", section).textContent = "The link's network is damaged, so this is the example.";
  }
  $("#sizes").value = sizesOf(net).join(", ");
  drawForm();
  edited();
}

const sizesOf = ({ x, biases }) => [x.length, ...biases.map((b) => b.length)];

// It keeps all that fits those sizes, and draws any new weights at random.
function resized({ weights, biases, activations, x, y, loss, rate }, [inputs, ...layers]) {
  const list = (length, entry) => Array.from({ length }, (_, k) => entry(k));
  const numbers = (length, old, fresh) => list(length, (k) => Number(old?.[k] ?? fresh()));
  const random = () => Math.round(200 * Math.random() - 100) / 100;
  const hidden = activations.slice(0, -1);
  return {
    weights: layers.map((n, k) => list(n, (i) => numbers(layers[k - 1] ?? inputs, weights[k]?.[i], random))),
    biases: layers.map((n, k) => numbers(n, biases[k], () => 0)),
    activations: [...list(layers.length - 1, (k) => hidden[k] ?? hidden.at(-1) ?? "tanh"), activations.at(-1)].map(String),
    x: numbers(inputs, x, () => 1),
    y: numbers(layers.at(-1), y, () => 0),
    loss: String(loss),
    rate: Number(rate),
  };
}

function edited() {
  edits += 1;
  losses = [];
  changed(section);
}

function bind(control, owner, key, read) {
  control.show = () => {
    const x = owner[key];
    control.value = read === Number && String(x).length > 12 ? Number(x.toPrecision(6)) : x;
  };
  control.show();
  control.oninput = () => {
    if (control.validity.valid) owner[key] = read(control.value);
    edited();
    run();
  };
  return control;
}

function menu(select, kind, owner, key) {
  select.list = () => {
    const options = [...new Set([...names[kind], owner[key]])];
    const option = (name) => new Option(name.replaceAll("_", " "), name, false, name === owner[key]);
    select.replaceChildren(...options.map(option));
  };
  select.list();
  return bind(select, owner, key, String);
}

function drawForm() {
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
    const activation = menu(element("select"), "activations", net.activations, k);
    const table = element("table", {}, row("", ...heads), ...W.map(neuron));
    return box(`Layer ${k + 1}`, element("label", {}, "Activation ", activation), table);
  };
  const sample = element("table", {}, vector("input x", net.x), vector("target t", net.y));
  $("#numbers").replaceChildren(box("The sample", sample), ...net.weights.map(layer));
  menu($("#loss"), "losses", net, "loss");
  bind($("#rate"), net, "rate", Number);
}

function drawLosses() {
  const [steps, top] = [losses.length - 1, Math.max(...losses) || 1];
  const since = steps ? ` after ${steps} step${steps > 1 ? "s" : ""}, from ${losses[0].toPrecision(6)}` : "";
  $("#loss-now").textContent = `The loss is ${losses.at(-1).toPrecision(6)}${since}.`;
  const points = losses.map((loss, k) => `${(100 * k) / Math.max(steps, 10)},${100 - (100 * loss) / top}`);
  $("#curve polyline").setAttribute("points", [points[0], ...points].join(" "));
}

// In place, so that no control is replaced under the user's hands.
function adopt(result, steps) {
  if (result.names && !names.losses.length) {
    names = result.names;
    for (const select of form.querySelectorAll("select")) select.list();
  }
  if (!steps || result.error) return;
  result.weights.forEach((W, k) => W.forEach((row, i) => Object.assign(net.weights[k][i], row)));
  result.biases.forEach((b, k) => Object.assign(net.biases[k], b));
  for (const input of $("#numbers").querySelectorAll("input")) input.show();
  changed(section);
}

async function ask(steps, asked) {
  if (asked !== edits) return;
  if (!form.checkValidity()) return conclude(section, { error: `Mend the marked field. ${$("input:invalid", form).title}` });
  const result = await call("network", { ...net, steps });
  if (asked !== edits) return;
  adopt(result, steps);
  conclude(section, result);
  if (result.error) return;
  losses = [...losses.slice(0, -1), ...result.losses];
  drawLosses();
  $("#diagram").replaceChildren(picture(result.diagram, "The network, with each neuron's z, a and δ"));
  $("#cross-check").replaceChildren(...report(result.report));
  $("#solution").innerHTML = markdown.render(result.solution); // which lets no HTML through
}

function update(steps) {
  const asked = edits;
  queue = queue.then(() => ask(steps, asked)).catch((error) => conclude(section, { error: error.message }));
}

function reshape(from) {
  if ($("#sizes").validity.valid) {
    net = resized(from, $("#sizes").value.match(/\d/g).map(Number));
    drawForm();
  }
  edited();
  run();
}

// From the network as it was, so that the sizes on the way, as they are typed, lose no weight.
$("#sizes").onfocus = () => {
  const before = structuredClone(net);
  $("#sizes").oninput = () => reshape(before);
};
$("#draw").onclick = () => {
  section.dispatchEvent(new Event("replacing"));
  reshape({ ...net, weights: [], biases: [] });
};
$("#step").onclick = () => update(1);
$("#steps-100").onclick = () => update(100);
form.onsubmit = (event) => event.preventDefault();
