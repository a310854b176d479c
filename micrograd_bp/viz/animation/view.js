// The view: panning, zooming, and keeping each step's boxes on the screen at a size that reads.
"use strict";

const stage = document.getElementById("stage");
const svg = stage.querySelector("svg");
const graph = svg.querySelector(".graph");
const MARGIN = 8; // pixels

// Without a viewBox the picture's units are pixels, and the camera alone places it.
svg.removeAttribute("viewBox");
// Measured when it is needed, since a notebook may load the page while it is hidden.
const whole = () => graph.querySelector("polygon").getBBox();
const camera = { x: 0, y: 0, scale: 1 };
let fitted = false; // by the Fit button, which holds until a zoom or a restart
// Lies over the rest of the graph during a close-up.
const veil = graph.appendChild(graph.querySelector("polygon").cloneNode());
veil.id = "veil";
const moved = []; // the parts that this step has moved, each with an attribute and its old value

const clamp = (x, low, high) => Math.max(low, Math.min(high, x));
const rectOf = (part) => DOMRect.fromRect(part.getBBox());
const centre = ({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2 });
const room = () => ({ width: stage.clientWidth - 2 * MARGIN, height: stage.clientHeight - 2 * MARGIN });
const fitting = ({ width, height }) => Math.min(room().width / width, room().height / height);
// The smallest text is 10 units high: 11 px on a phone, and 14 px on a projector.
const readable = () => clamp(stage.clientWidth / 700, 1.1, 1.4);

function around({ x, y }, width, height) {
  return new DOMRect(x - width / 2, y - height / 2, width, height);
}

function union(rects) {
  const [x, y] = ["x", "y"].map((side) => Math.min(...rects.map((rect) => rect[side])));
  const right = Math.max(...rects.map((rect) => rect.x + rect.width));
  const bottom = Math.max(...rects.map((rect) => rect.y + rect.height));
  return new DOMRect(x, y, right - x, bottom - y);
}

function overlap(a, b) {
  return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}

function draw({ glide = false } = {}) {
  stage.classList.toggle("gliding", glide);
  graph.style.transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
}

function alter(part, name, value) {
  moved.push([part, name, part.getAttribute(name)]);
  part.setAttribute(name, value);
}

function move(part, from, to) {
  alter(part, "style", `transform: translate(${to.x - from.x}px, ${to.y - from.y}px)`);
}

function putBack() {
  for (const [part, name, value] of moved.splice(0).reverse()) {
    if (value === null) part.removeAttribute(name);
    else part.setAttribute(name, value);
  }
  stage.classList.remove("close-up");
}

function aim({ x, y }, scale) {
  camera.scale = scale;
  camera.x = stage.clientWidth / 2 - x * scale;
  camera.y = stage.clientHeight / 2 - y * scale;
}

function inSight({ x, y, width, height }) {
  const [left, top] = [camera.x + x * camera.scale, camera.y + y * camera.scale];
  const [right, bottom] = [left + width * camera.scale, top + height * camera.scale];
  return left >= 0 && top >= 0 && right <= stage.clientWidth && bottom <= stage.clientHeight;
}

function fit() {
  aim(centre(whole()), Math.min(fitting(whole()), 2));
  draw({ glide: true });
}

// The nearest middle for the view at which it holds all of a small `rect`, or lies within a big one.
function nearest(point, rect, scale) {
  const near = (axis, side) => {
    const play = Math.abs(room()[side] / scale - rect[side]) / 2;
    return clamp(point[axis], centre(rect)[axis] - play, centre(rect)[axis] + play);
  };
  return { x: near("x", "width"), y: near("y", "height") };
}

// Shows `own` with as much of `all` as can be read with it.
function bringIntoSight(own, all) {
  if (camera.scale < readable() || !inSight(all)) {
    const wanted = Math.max(readable(), Math.min(camera.scale, fitting(all)));
    const scale = Math.min(wanted, fitting(own));
    aim(nearest(nearest(centre(all), whole(), scale), own, scale), scale);
  }
  draw({ glide: true });
}

// Shows a box, some edges into it and their boxes. Each link is an edge and its tail.
function followLinks(head, links) {
  const [edges, tails] = ["edge", "tail"].map((key) => links.map((link) => link[key]));
  graph.append(veil, ...edges, ...tails, head); // on top of their neighbours
  const spots = edges.filter(captionOf).map(pinCaption);
  if (fitted) return fit();
  const paths = edges.map((edge) => edge.querySelector("path"));
  const all = union([...[head, ...tails, ...paths].map(rectOf), ...spots.filter(Boolean)]);
  if (links.length && (spots.includes(undefined) || fitting(all) < readable())) {
    const plan = bestPlan(head, links);
    // Dozens of operands cannot be read together, so then their result alone is shown.
    if (links.length < 3 || plan.scale > readable() / 2) return closeUp(plan);
  }
  bringIntoSight(rectOf(head), all);
}

// Captions

// The place that Graphviz gave the texts which an edge now shows, if there are any.
function captionOf(edge) {
  const texts = [...edge.querySelectorAll(edge.matches(".unreached") ? "text:not(.local)" : "text")];
  if (!texts.length) return null;
  const rect = union(texts.map(rectOf));
  return around(centre(rect), rect.width + 8, rect.height + 2);
}

function moveCaption(edge, to) {
  const rect = captionOf(edge);
  for (const name of ["x", "y", "width", "height"]) alter(edge.querySelector("rect"), name, rect[name]);
  move(edge.querySelector(".caption"), centre(rect), to);
}

// Beside its edge, a caption may be as near to another, so it goes onto the line.
// Returns its place, unless it has to cover something there.
function pinCaption(edge) {
  const [rect, path] = [captionOf(edge), edge.querySelector("path")];
  const along = (k) => path.getPointAtLength(((k + 4) / 32) * path.getTotalLength());
  const away = ({ x, y }) => Math.hypot(x - rect.x, y - rect.y);
  const spots = Array.from({ length: 25 }, (_, k) => around(along(k), rect.width, rect.height));
  spots.sort((a, b) => away(a) - away(b));
  const captions = [...graph.querySelectorAll(".edge:not(.active)")].map(captionOf).filter(Boolean);
  const taken = [...captions, ...Array.from(graph.querySelectorAll(".node"), rectOf)];
  const clear = spots.find((spot) => !taken.some((other) => overlap(spot, other)));
  moveCaption(edge, centre(clear ?? spots[0]));
  return clear;
}

// A close-up: boxes too far away to be read with their result line up beside it.

const ACROSS = { flow: "x", line: "y", depth: "width", breadth: "height" };
const DOWN = { flow: "y", line: "x", depth: "height", breadth: "width" };
const SPACE = 6; // between the boxes of a rank

// One rank on the side that the boxes come from if that reads, or else the largest arrangement.
function bestPlan(head, links) {
  const tails = [...new Set(links.map((link) => link.tail))];
  const [from, to] = [union(tails.map(rectOf)), rectOf(head)].map(centre);
  // Taken in turn, a neuron's weights stand on one side and its inputs on the other.
  const alternate = [0, 1].map((side) => tails.filter((_, k) => k % 2 === side));
  const plans = [0, 2].flatMap((spare) =>
    [[tails], alternate].flatMap((groups) =>
      [[ACROSS, DOWN], [DOWN, ACROSS]].flatMap(([axes, other]) => {
        const side = from[axes.flow] > to[axes.flow] ? 1 : -1;
        // Boxes that are no bigger than the head also fit on its two free sides.
        const small = tails.filter((tail) => rectOf(tail)[axes.depth] <= rectOf(head)[axes.depth]);
        const aside = small.reverse().slice(0, spare);
        const rest = groups.map((group) => group.filter((tail) => !aside.includes(tail)));
        const ranks = [
          ...rest.map((rank, k) => ({ rank, axes, side: k ? -side : side })),
          ...aside.map((tail, k) => ({ rank: [tail], axes: other, side: k ? -1 : 1 })),
        ];
        return [90, 50, 24].map((gap) => arrange(rectOf(head), links, ranks, gap));
      })));
  return plans.reduce((best, plan) => (plan.scale > best.scale ? plan : best));
}

// A place for each box, and the two ends of each edge. `gap` is the length of edge left bare.
function arrange(head, links, ranks, gap) {
  const captions = links.map((link) => captionOf(link.edge)).filter(Boolean);
  const [places, lines] = [new Map(), new Map()];
  for (const { rank, axes: { flow, line, depth, breadth }, side } of ranks) {
    const length = gap + Math.max(0, ...captions.map((rect) => rect[depth]));
    // Edges that share a side of a box are spread along it.
    const port = (rect, facing, link, sharing) => ({
      [flow]: centre(rect)[flow] + (facing * rect[depth]) / 2,
      [line]: rect[line] + (rect[breadth] * (sharing.indexOf(link) + 0.5)) / sharing.length,
    });
    const arriving = rank.flatMap((tail) => links.filter((link) => link.tail === tail));
    const span = rank.reduce((sum, tail) => sum + rectOf(tail)[breadth] + SPACE, -SPACE);
    let next = centre(head)[line] - span / 2;
    for (const tail of rank) {
      const rect = rectOf(tail);
      rect[flow] = head[flow] + (side > 0 ? head[depth] + length : -length - rect[depth]);
      rect[line] = next;
      next += rect[breadth] + SPACE;
      places.set(tail, rect);
      const leaving = arriving.filter((link) => link.tail === tail);
      for (const link of leaving) {
        lines.set(link.edge, [port(rect, -side, link, leaving), port(head, side, link, arriving)]);
      }
    }
  }
  const all = union([head, ...places.values()]);
  return { places, lines, all, scale: Math.min(readable(), fitting(all)) };
}

function closeUp({ places, lines, all, scale }) {
  for (const [box, place] of places) move(box, rectOf(box), place);
  for (const [edge, [from, to]] of lines) {
    const angle = Math.atan2(from.y - to.y, from.x - to.x);
    const back = (turn) => `${to.x + 9 * Math.cos(angle + turn)},${to.y + 9 * Math.sin(angle + turn)}`;
    alter(edge.querySelector("path"), "d", `M${from.x},${from.y} L${back(0)}`);
    alter(edge.querySelector("polygon"), "points", `${to.x},${to.y} ${back(0.3)} ${back(-0.3)}`);
    if (captionOf(edge)) moveCaption(edge, { x: (from.x + to.x) / 2, y: (from.y + to.y) / 2 });
  }
  stage.classList.add("close-up");
  aim(centre(all), scale);
  draw({ glide: true });
}

// Moving the view by hand

function pan(right, down) {
  if (stage.matches(".close-up")) putBack(); // to show the graph that is being explored
  camera.x += right;
  camera.y += down;
  draw();
}

function zoom(factor, at = { x: stage.clientWidth / 2, y: stage.clientHeight / 2 }) {
  const ratio = clamp(camera.scale * factor, Math.min(fitting(whole()), 1) / 2, 12) / camera.scale;
  camera.scale *= ratio;
  fitted = false;
  pan((at.x - camera.x) * (1 - ratio), (at.y - camera.y) * (1 - ratio));
}

// One finger or the mouse pans, two fingers pinch, and a touch that stays put is a tap.

const fingers = new Map();
let press = null;

function hand() {
  const span = union([...fingers.values()].map(({ x, y }) => new DOMRect(x, y)));
  return { ...centre(span), spread: Math.hypot(span.width, span.height) };
}

stage.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  stage.setPointerCapture(event.pointerId);
  fingers.set(event.pointerId, event);
  press = fingers.size === 1 ? { x: event.x, y: event.y, target: event.target } : null;
});
stage.addEventListener("pointermove", (event) => {
  if (!fingers.has(event.pointerId)) return;
  if (press && Math.hypot(event.x - press.x, event.y - press.y) <= 6) return;
  press = null;
  const before = hand();
  fingers.set(event.pointerId, event);
  const after = hand();
  pan(after.x - before.x, after.y - before.y);
  if (before.spread && after.spread) zoom(after.spread / before.spread, after);
});
stage.addEventListener("pointerup", () => {
  press?.target.dispatchEvent(new Event("tap", { bubbles: true }));
  press = null;
});
stage.addEventListener("lostpointercapture", (event) => fingers.delete(event.pointerId));
stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / 400), event);
}, { passive: false });

