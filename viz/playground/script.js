// The user's own script: its faulty line, and the fix.
import { $, changed, conclude, report } from "./dom.js";
import { editorIn } from "./editor.js";
import { call } from "./python.js";
export { default as example } from "../../examples/xor_by_hand.py";

const section = $("#script");
const editor = editorIn(section, "Your script", run);
let edits = 0; // so that a late verdict is not taken for one on newer code

export const { get, set } = editor;
export const isCode = true;

const encoded = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, base64: reader.result.split("base64,")[1] ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Choose it again.`));
    reader.readAsDataURL(file);
  });

const withFiles = (name, input, chosen) =>
  Promise.all([...chosen.files].map(encoded)).then(
    (files) => call(name, { ...input, files }),
    (error) => ({ error: error.message }),
  );

export async function run() {
  const asked = edits;
  $(".notice", section).textContent = "";
  const result = await withFiles("script", { code: get() }, $("#beside"));
  if (asked !== edits) return;
  editor.mark(result.marks ?? []);
  conclude(section, result);
  if (result.error) return;
  $("#verdict").replaceChildren(...report(result.report));
  $("#apply").hidden = !result.fixed;
  $("#apply").onclick = () => {
    $(".run", section).focus(); // since this button goes
    set(result.fixed);
    run();
  };
}

section.addEventListener("edited", () => {
  edits += 1;
  $("#apply").hidden = true;
});
$("#beside").onchange = () => changed(section);
$("#open").onchange = async ({ target }) => {
  if (!target.files.length) return;
  const result = await withFiles("opened", {}, target);
  target.value = ""; // so that the same file can be opened again
  if (result.error) return conclude(section, result);
  set(result.code);
  run();
};
