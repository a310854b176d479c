// What the views share. All that comes from Python goes in as text, as an image or in a sandbox,
// since the user's code, or a stranger's from a link, runs there.

export const $ = (selector, root = document) => root.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function say(text) {
  $("#status").textContent = text;
}

export function picture({ light, dark }, alt) {
  const address = (svg) => `data:image/svg+xml,${encodeURIComponent(svg)}`;
  const byNight = element("source", { media: "(prefers-color-scheme: dark)", srcset: address(dark) });
  const image = element("img", { src: address(light), alt });
  // It shrinks to fit only as far as it can be read, and then scrolls.
  image.onload = () => (image.style.maxWidth = `max(100%, ${0.7 * image.naturalWidth}px)`);
  return element("picture", {}, byNight, image);
}

export function report({ title, mistakes, rows, notes }) {
  const diff = (line) => ({ "+   ": "added", "-   ": "removed" })[line.slice(0, 4)] ?? "";
  const line = (text) => element("div", { className: diff(text) }, text);
  const mistake = (message) => element("div", { className: "mistake" }, ...message.split("\n").map(line));
  const cell = (text, k) => element(k ? "td" : "th", { className: text.endsWith("WRONG") ? "wrong" : "" }, text);
  const table = rows.map((row, k) => element("tr", {}, ...row.map((text) => cell(text, k))));
  return [
    element("p", {}, element("b", {}, title)),
    ...mistakes.map(mistake),
    element("div", { className: "rows" }, element("table", {}, ...table)),
    ...notes.map((note) => element("p", {}, note)),
  ];
}

// Shows a result's error, or else its output.
export function conclude(section, { error = "" }) {
  $(".error", section).textContent = error;
  $(".output", section).classList.toggle("outdated", Boolean(error));
  if (!error) $(".output", section).hidden = false;
}

// The input has changed: the output is out of date, and so is the address.
export function changed(section) {
  $(".output", section).classList.add("outdated");
  $(".error", section).textContent = "";
  section.dispatchEvent(new Event("edited"));
}
