// Loads Python and the library, and then hands each request to bridge/.
import { instance } from "@viz-js/viz";
import { loadPyodide } from "pyodide";
import createPyodideModule from "pyodide/pyodide.asm.mjs";
import { info } from "./node_modules/pyodide/pyodide-lock.json";

async function start() {
  const indexURL = new URL("python/", import.meta.url).href;
  const wheels = await (await fetch(`${indexURL}wheels.json`)).json();
  const progress = (done, what) => postMessage({ loading: what, done });
  progress(0.05, "Python");
  // Of Pyodide's own packages none is here, so its list of them is left out.
  const lockFileContents = { info, packages: {} };
  const options = { indexURL, packageBaseUrl: indexURL, lockFileContents, createPyodideModule };
  const [pyodide, viz] = await Promise.all([loadPyodide(options), instance()]);
  pyodide.registerJsModule("viz_js", viz);
  pyodide.setStdin({ stdin: () => null });
  progress(0.5, "NumPy");
  await pyodide.loadPackage(wheels.map((name) => indexURL + name), { messageCallback() {} });
  progress(0.75, "micrograd_bp");
  // Among the libraries, so that it is not taken for the user's code.
  pyodide.unpackArchive(await (await fetch(`${indexURL}bridge.zip`)).arrayBuffer(), "zip", {
    extractDir: pyodide.runPython("import site; site.getsitepackages()[0]"),
  });
  return pyodide.pyimport("bridge").answer;
}

try {
  const answer = await start();
  onmessage = ({ data }) => {
    try {
      postMessage({ answer: answer(JSON.stringify(data)) });
    } catch (error) {
      const advice = error instanceof RangeError ? " Look for an operator that calls itself, or a long chain of your own objects." : "";
      postMessage({ failure: `Python has crashed, and will start again. ${error.message}.${advice}` });
    }
  };
  postMessage({ ready: true });
} catch (error) {
  postMessage({ failure: `Python could not be loaded: ${error.message}` });
}
