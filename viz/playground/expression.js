// A few lines with Values: their graph, and its backward pass step by step.
import { $, conclude, element, picture } from "./dom.js";
import { editorIn } from "./editor.js";
import { call } from "./python.js";

const section = $("#expression");
const editor = editorIn(section, "Your lines of Python", run);

export const { get, set } = editor;
export const isCode = true;
export const example = `from micrograd_bp import Value

x = Value(2.0)
w = Value(-0.5)
b = Value(1.5)

y = (w * x + b).tanh()
y.backward()
print(f"dy/dw = {w.grad:.4f}")
`;

section.addEventListener("edited", () => $("#printed").replaceChildren());

export async function run() {
  const code = get();
  $(".notice", section).textContent = "";
  const result = await call("expression", { code });
  if (code !== get()) return;
  $("#printed").textContent = result.printed ?? "";
  editor.mark(result.line ? [{ line: result.line, message: result.error }] : []);
  conclude(section, result);
  if (result.error) return;
  $("#graph-title").textContent = `The graph of ${result.name}`;
  $("#graph").replaceChildren(picture(result.graph, result.summary));
  $("#about-steps").textContent = result.about_steps ?? "";
  const frame = { title: "The backward pass, step by step", sandbox: "allow-scripts", srcdoc: result.steps };
  $("#steps").replaceChildren(result.steps ? element("iframe", frame) : "");
}
