// The user's own script: its faulty line, and the fix.
import { $, conclude, report } from "./dom.js";
import { editorIn } from "./editor.js";
import { call } from "./python.js";
export { default as example } from "../../examples/xor_by_hand.py";

const section = $("#script");
const editor = editorIn(section, "Your script", run);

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
  const code = get();
  const result = await withFiles("script", { code }, $("#beside"));
  const isCurrent = code === get();
  editor.mark((isCurrent && result.marks) || []);
  conclude(section, result, isCurrent && !result.error);
  if (result.error) return;
  $("#verdict").replaceChildren(...report(result.report));
  $("#apply").hidden = !isCurrent || !result.fixed;
  $("#apply").onclick = () => {
    $(".run", section).focus(); // since this button goes
    set(result.fixed);
    run();
  };
}

section.addEventListener("edited", () => ($("#apply").hidden = true));
$("#open").onchange = async ({ target }) => {
  if (!target.files.length) return;
  const result = await withFiles("opened", {}, target);
  target.value = ""; // so that the same file can be opened again
  if (result.error) return conclude(section, result);
  set(result.code);
  run();
};
