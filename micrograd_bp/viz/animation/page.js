// Plays the steps that steps.py worked out. It does no arithmetic, and inserts text only as text.

const byId = (id) => document.getElementById(id);
const steps = JSON.parse(byId("steps").textContent);
const last = steps.length - 1; // step 0 is the opening
const PAUSE = 1400; // milliseconds a step
const SETTLE = 400; // milliseconds before the address follows: Safari allows 100 changes in 30 s

// The picture arrives as the last frame. A box's last texts are: "data", data, "grad", gradient.
const boxes = new Map();
for (const group of svg.querySelectorAll(".node:not(.constant)")) {
  const [data, caption, grad] = [...group.querySelectorAll("text")].slice(-3);
  if (!grad || caption.textContent !== "grad") {
    boxes.set(group.id, { group }); // a jitted call has no numbers
    continue;
  }
  const pill = grad.previousElementSibling;
  const xs = Array.from(pill.points, (point) => point.x);
  for (const text of [data, grad]) {
    text.setAttribute("text-anchor", "middle");
    text.setAttribute("x", (Math.min(...xs) + Math.max(...xs)) / 2);
  }
  boxes.set(group.id, { group, data, grad, pill, number: data.textContent });
}
const box = (k) => boxes.get(`n${k}`);
const edges = [...svg.querySelectorAll(".edge")];
// An edge's texts become one caption, with a backing that hides the lines behind it.
for (const edge of edges) {
  const [caption, backing] = ["g", "rect"].map((tag) => document.createElementNS(svg.namespaceURI, tag));
  const texts = edge.querySelectorAll("text");
  for (const text of texts) text.classList.toggle("local", text.textContent.startsWith("×"));
  caption.classList.add("caption");
  caption.append(backing, ...texts);
  edge.append(caption);
}
const nodeOf = (k) => byId(`n${k}`);
const linksOf = (step) => step.links.map((link) => byId(`e${link}`));

// Stepping

let done = 0; // how many steps have been taken
let timer = null;
let addressTimer = null;

function paintGradient({ grad, pill }, text, colors) {
  if (!grad) return;
  const [fill, ink] = colors ?? ["none", "var(--muted)"];
  grad.textContent = text;
  grad.style.fill = ink;
  pill.style.fill = fill;
}

function paint() {
  for (const part of svg.querySelectorAll(".active, .source")) part.classList.remove("active", "source");
  for (const each of boxes.values()) paintGradient(each, "?");
  for (const edge of edges) edge.classList.add("unreached");
  stage.classList.toggle("backward", !["opening", "forward"].includes(steps[done].phase));
  steps.slice(1).forEach((step, k) => {
    const target = box(step.box);
    const links = linksOf(step);
    if (step.phase === "forward") {
      if (target.data) target.data.textContent = k < done ? target.number : "?";
      for (const part of [target.group, ...links]) part.classList.toggle("waiting", k >= done);
    } else if (k < done && step.grad) {
      const unfinished = terms(step.box).length < step.expected;
      paintGradient(target, step.grad + (unfinished ? " + …" : ""), step.colors);
      for (const link of links) link.classList.remove("unreached");
    }
    if (k === done - 1) {
      for (const part of [target.group, ...links]) part.classList.add("active");
      for (const source of step.operands ?? [step.from]) nodeOf(source).classList.add("source");
    }
  });
}

// The contributions that box k has received so far.
function terms(k) {
  const received = steps.slice(0, done + 1).filter((step) => step.contribution && step.box === k);
  return received.map((step) => step.contribution);
}

function narrate(step) {
  const { formula = "", why = "", note = "" } = step;
  const say = { heading: "", formula, why, note, sum: "" };
  if (step.phase === "opening") {
    say.heading = "Only the leaves have numbers yet";
  } else if (step.phase === "forward") {
    say.heading = "Forward";
  } else if (step.phase === "seed") {
    say.heading = "Backward: start at the result";
  } else if (step.phase === "call") {
    say.heading = "Backward: the jitted call collects the gradient of each output";
  } else {
    const { root, head, tail } = step.names;
    const got = terms(step.box);
    const added = got.map((term, k) => (k && term.startsWith("−") ? `(${term})` : term));
    const missing = step.expected - got.length;
    say.heading = `Backward: from ${head} to ${tail}`;
    say.upstream = step.upstream ?? "…";
    say["upstream-name"] = step.upstream ? `upstream ∂${root}/∂${head}` : "upstream: all outputs";
    say.local = step.local ?? "?";
    say["local-name"] = step.use ? `local, ${step.use}` : `local ∂${head}/∂${tail}`;
    if (!step.local) say["local-name"] = "local: kept inside the op";
    say.contribution = step.contribution;
    say.sum = `∂${root}/∂${tail} = ${got.length > 1 ? `${added.join(" + ")} = ` : ""}${step.total}`;
    if (missing) say.sum += ` so far, with ${missing} more to add`;
  }
  byId("product").hidden = step.phase !== "backward";
  byId("hint").hidden = step.phase !== "opening";
  for (const [id, text] of Object.entries(say)) byId(id).textContent = text;
}

function follow() {
  putBack();
  const step = steps[done];
  const [head, tails] = [nodeOf(step.from ?? step.box), (step.operands ?? [step.box]).map(nodeOf)];
  if (done) return followLinks(head, linksOf(step).map((edge, k) => ({ edge, tail: tails[k] })));
  fit();
  if (!fitted) bringIntoSight(rectOf(head), union([head, ...tails].map(rectOf)));
}

function show(position) {
  done = clamp(position, 0, last);
  paint();
  narrate(steps[done]);
  follow(); // once the panel has its height
  byId("slider").value = done;
  byId("counter").textContent = `${done} / ${last}`;
  byId("back").disabled = done === 0;
  byId("next").disabled = done === last;
  if (done === last) pause();
  clearTimeout(addressTimer);
  addressTimer = setTimeout(writeAddress, SETTLE);
}

function writeAddress() {
  // A notebook's frame has no address of its own.
  if (location.protocol !== "about:") history.replaceState(null, "", `#step=${done}`);
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function play() {
  if (timer !== null) return pause();
  timer = setInterval(() => show(done + 1), PAUSE);
  byId("play").textContent = "Pause";
  show(done === last ? 0 : done + 1);
}

function go(position) {
  pause();
  show(position);
}

function goToAddress() {
  go(Number(location.hash.match(/^#step=(\d+)$/)?.[1] ?? 0));
}

// The step where a box's gradient arrives. If it comes in several parts, each tap gives the next.
function goToArrival(group) {
  const arrives = (step) => (step.grad || "from" in step) && box(step.box).group === group;
  const arrivals = [...steps.keys()].filter((k) => arrives(steps[k]));
  if (arrivals.length) go(arrivals[(arrivals.indexOf(done) + 1) % arrivals.length]);
}

// Controls

const actions = {
  restart() {
    fitted = false;
    go(0);
  },
  back: () => go(done - 1),
  play,
  next: () => go(done + 1),
  "zoom-out": () => zoom(0.8),
  "zoom-in": () => zoom(1.25),
  fit() {
    fitted = true;
    follow();
  },
};
const keys = {
  Home: actions.restart,
  ArrowLeft: actions.back,
  " ": play,
  ArrowRight: actions.next,
  End: () => go(last),
  "-": actions["zoom-out"],
  "+": actions["zoom-in"],
  "=": actions["zoom-in"],
  0: actions.fit,
};
for (const [id, action] of Object.entries(actions)) {
  byId(id).addEventListener("click", (event) => {
    // Only a keyboard's click, whose detail is 0, keeps the focus and so the Space key.
    if (event.detail) event.target.blur();
    action();
  });
}
byId("slider").max = last;
byId("slider").addEventListener("input", (event) => go(Number(event.target.value)));
byId("slider").addEventListener("change", writeAddress);
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !keys[event.key]) return;
  if (event.key === " " && event.target.matches("button")) return; // Space presses that button
  event.preventDefault(); // or the focused slider would move as well
  keys[event.key]();
});
stage.addEventListener("tap", (event) => goToArrival(event.target.closest(".node")));
addEventListener("hashchange", goToAddress);
addEventListener("resize", () => {
  fit();
  follow();
});

fit();
goToAddress();
