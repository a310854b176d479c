// CodeMirror, for Python. Tab is left to move the focus.
import { EditorView, minimalSetup } from "codemirror";
import { python } from "@codemirror/lang-python";
import { indentUnit, syntaxHighlighting } from "@codemirror/language";
import { lintGutter, setDiagnostics } from "@codemirror/lint";
import { keymap, lineNumbers } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { $, changed } from "./dom.js";

export function editorIn(section, label, run) {
  const view = new EditorView({
    parent: $(".editor", section),
    extensions: [
      keymap.of([{ key: "Mod-Enter", run: () => (run(), true) }]),
      minimalSetup,
      lineNumbers(),
      lintGutter(),
      python(),
      indentUnit.of("    "),
      syntaxHighlighting(classHighlighter),
      EditorView.lineWrapping,
      EditorView.contentAttributes.of({ "aria-label": label }),
      EditorView.updateListener.of((update) => update.docChanged && changed(section)),
    ],
  });
  $(".run", section).onclick = run;
  const editor = {
    get: () => view.state.doc.toString(),
    set(text) {
      view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert: text } });
      editor.mark([]);
    },
    // Each mark has a line, from 1, and a message.
    mark(marks) {
      const { doc } = view.state;
      const diagnostics = marks.map(({ line, message }) => {
        const { from, to } = doc.line(Math.min(line, doc.lines));
        return { from, to, message, severity: "error" };
      });
      view.dispatch(setDiagnostics(view.state, diagnostics));
      if (!marks.length) return;
      // Within the editor only, so that the page stays where the reader is.
      view.scrollDOM.scrollTop = view.lineBlockAt(diagnostics[0].from).top - view.scrollDOM.clientHeight / 2;
    },
  };
  return editor;
}
