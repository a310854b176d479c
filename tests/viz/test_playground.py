"""The built playground, driven as a user would. One page serves all the tests of a browser."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlencode

import pytest

import micrograd_bp as bp

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("playground")]

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "viz" / "playground"
XOR = (ROOT / "examples" / "xor_by_hand.py").read_text()
START = "from micrograd_bp import *\n"
MARKUP = "<img src=x onerror=alert(1)></script><b>$&"
PATIENCE = 120  # seconds


def needed(program):
    return shutil.which(program) or pytest.skip(f"this needs {program} on the PATH")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    needed("npm")
    folder = tmp_path_factory.mktemp("host")
    # From a copy, since each of pytest's workers may build at once.
    checkout = tmp_path_factory.mktemp("checkout")
    left_out = shutil.ignore_patterns(".*", "node_modules", "dist", "build", "tests", "__pycache__")
    shutil.copytree(ROOT, checkout, ignore=left_out, dirs_exist_ok=True)
    build = checkout / SOURCE.relative_to(ROOT) / "build.py"
    subprocess.run([sys.executable, build, folder / "course"], check=True)
    (folder / "index.html").write_text("The playground need not be at the top.")
    command = [sys.executable, SOURCE / "serve.py", folder, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().split()[1] + "course/"
        server.kill()


@pytest.fixture(scope="module")
def tab(browser, site):
    page = browser.new_page()
    page.set_default_timeout(1000 * PATIENCE)
    page.requests, page.faults = [], []
    page.context.on("request", lambda request: page.requests.append(request.url))
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("dialog", lambda dialog: (page.faults.append(dialog.message), dialog.dismiss()))
    page.goto(site)
    page.wait_for_selector("#progress:visible")
    page.wait_for_selector("#graph img")
    return page


@pytest.fixture
def page(tab, site):
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.emulate_media(color_scheme="light")
    yield tab
    assert not tab.faults
    assert all(url.startswith((site, "blob:", "data:")) for url in tab.requests)


def settle(page, view):
    page.wait_for_selector(f"#{view} :is(.output:not(.outdated, [hidden]), .error:not(:empty))")
    return page.inner_text(f"#{view} .error")


def example(page, view):
    page.click(f"[data-view={view}]")
    page.click(f"#{view} .reset")
    assert settle(page, view) == ""


def start(page, view, code):
    page.click(f"[data-view={view}]")
    page.click(f"#{view} .cm-content")
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(code)
    page.keyboard.press("Control+Enter")


def run(page, view, code):
    """Returns the error, if any."""
    start(page, view, code)
    return settle(page, view)


def code_in(page, view):
    return "\n".join(page.locator(f"#{view} .cm-line").all_text_contents())


def marked(page, view):
    return page.locator(f"#{view} .cm-line:has(.cm-lintRange-error)").all_text_contents()


def shown(page, picture):
    return unquote(
        page.eval_on_selector(f"{picture} img", "x => x.decode().then(() => x.currentSrc)")
    )


def loss(page):
    return float(page.inner_text("#loss-now").split()[3].rstrip("."))


def test_an_expression_has_its_graph_and_its_steps(page):
    example(page, "expression")
    assert page.inner_text("#printed").strip() == "dy/dw = 1.5729"
    assert all(f">{text}<" in shown(page, "#graph") for text in ("w", "1.573", "−0.3932"))
    steps = page.frame_locator("#steps iframe")
    steps.locator("#next").click()
    page.keyboard.press("End")
    assert steps.locator("#counter").inner_text() == "9 / 9"


@pytest.mark.parametrize(
    ("ending", "name", "slope"),
    [
        ("a * a", "a * a", "6.0"),
        ("b = a * a\nc = b * 5", "c", "30.0"),
        ("b = a * a\nb += a", "b", "7.0"),
        ("s = a * 1\nfor k in range(2):\n    s = s * a", "s", "27.0"),
        ("if a > 0:\n    y: Value = a * 5", "y", "5.0"),
        ("y, z = a * a, a + 1", "z", "1.0"),
        ("b = a * a\nc = Value(1)\nviz.draw_dot(b)", "b", "6.0"),
        ("b = a * a\nb.grad, a.grad = 1.0, 5.0", "b", "5.0"),
        ("b = a * a\n(b * 2).backward()\nc = b + 1", "b * 2", "12.0"),
        ("def f():\n    y = a * 4\n    y.backward()\nf()", "y", "4.0"),
    ],
)
def test_the_graph_is_that_of_the_last_backward_or_line(page, ending, name, slope):
    assert run(page, "expression", f"{START}a = Value(3.0)\n{ending}") == ""
    assert page.inner_text("#graph-title") == f"The graph of {name}"
    assert f"a is 3.0, with gradient {slope}" in page.get_attribute("#graph img", "alt")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y = Value(1) + missing", "Line 3: NameError: name 'missing'"),
        ("y = Value(1) + )", "Line 3: SyntaxError"),
        ("import math; math.exp(Value(1))", "Line 3: TypeError: turning a Value into a float"),
        ("import torch", "The playground has micrograd_bp, NumPy and"),
        ("raise SystemExit(1)", "Line 3: SystemExit"),
    ],
)
def test_an_error_points_to_its_line(page, line, words):
    assert words in run(page, "expression", f"{START}x = 1\n{line}\nx = 2")
    assert marked(page, "expression") == [line]


def test_a_run_leaves_nothing_for_the_next(page):
    code = f"{START}Value.tanh = Value.twice = lambda v: v * 2\nValue(1).twice()"
    assert run(page, "expression", code) == ""
    assert "no attribute 'twice'" in run(page, "expression", f"{START}Value(1).twice()")
    example(page, "expression")
    assert "1.5729" in page.inner_text("#printed")


def test_gradients_that_have_added_up_are_explained(page):
    code = f"{START}a = Value(2)\n(a * 3).backward()\n(a * a).backward()"
    assert run(page, "expression", code) == ""
    assert "sum of all the backward passes" in page.inner_text("#about-steps")


def test_a_reload_keeps_every_view(page):
    example(page, "network")
    page.get_by_label("input x 1").fill("7")
    for view in ("script", "expression"):
        start(page, view, f"{view} = 1")
    page.reload()
    for view in ("expression", "script"):
        page.click(f"[data-view={view}]")
        assert code_in(page, view) == f"{view} = 1" and page.is_visible(f"#{view} .notice")
    page.click("[data-view=network]")
    assert page.get_by_label("input x 1").input_value() == "7"


def test_the_output_is_that_of_the_form_or_is_dimmed(page):
    example(page, "network")
    page.get_by_label("input x 1").fill("")
    page.get_by_label("input x 2").fill("3")
    assert "Mend the marked field" in settle(page, "network")
    assert page.is_visible("#network .outdated")
    page.fill("#sizes", "8, 8, 8, 8, 8")
    page.click("#steps-100")
    page.click("#network .reset")  # before the answer comes
    page.get_by_label("target t 1").fill("0.751365")
    assert settle(page, "network") == ""
    assert loss(page) == pytest.approx((0.99 - 0.772928) ** 2 / 2, abs=1e-6)
    assert page.evaluate("document.activeElement.ariaLabel") == "target t 1"


def test_divergence_takes_no_step(page):
    example(page, "network")
    page.locator("#numbers select").last.select_option("identity")
    page.fill("#rate", "1e6")
    page.click("#steps-100")
    page.wait_for_selector("#network .error:has-text('no step was taken')")
    assert page.get_by_label("layer 1, neuron 1, weight 1").input_value() == "0.15"


def test_text_stays_text(page):
    code = f"{START}print({MARKUP!r})\nValue(2, label={MARKUP!r}) * 3"
    assert run(page, "expression", code) == ""
    assert page.inner_text("#printed").strip() == MARKUP
    assert page.frame_locator("#steps iframe").get_by_text(MARKUP).count() == 1
    assert MARKUP in run(page, "expression", f"raise ValueError({MARKUP!r})")
    assert run(page, "script", f"raise ValueError({MARKUP!r})") == ""
    assert MARKUP in page.inner_text("#verdict")


def test_an_endless_loop_can_be_stopped(page):
    start(page, "expression", "while True:\n    print(1)")
    page.click("#stop")
    assert settle(page, "expression") == "Stopped."
    example(page, "expression")


def test_the_users_code_can_reach_no_other_address(page, site):
    other = site.replace("127.0.0.1", "localhost")  # our own server, as another origin
    fetch = f'js.fetch({other!r}, js.JSON.parse(\'{{"mode": "no-cors"}}\'))'
    listen = "js.addEventListener('securitypolicyviolation', create_proxy(sys.refused.append))"
    code = f"import js, sys\nfrom pyodide.ffi import create_proxy\nsys.refused = []\n{listen}"
    assert run(page, "expression", f"{START}{code}\n{fetch}.catch(id)\nValue(1)") == ""
    code = f"{START}import sys\nprint(sys.refused[0].blockedURI)\nValue(1)"
    assert run(page, "expression", code) == ""
    assert page.inner_text("#printed").strip() == other


def test_the_library_works_in_pyodide_and_frees_deep_graphs(page):
    assert run(page, "expression", (Path(__file__).parent / "in_pyodide.py").read_text()) == ""
    assert page.inner_text("#printed").strip() == "done"
    assert "too big to step through" in page.inner_text("#about-steps")


def test_a_crash_is_told_and_python_starts_again(page):
    code = "x = None\nfor _ in range(100_000):\n    x = [x]\ndel x"
    assert "Python has crashed" in run(page, "expression", code)
    example(page, "expression")


def test_a_network_is_worked_out_and_descends(page):
    example(page, "network")
    assert loss(page) == 0.298371 and "cross_check: ok" in page.inner_text("#cross-check")
    assert ">0.1385<" in shown(page, "#diagram")  # δ of the first output
    assert page.locator("#solution .katex mtable").count() > 20
    assert not page.locator(".katex-error").count() and "$" not in page.inner_text("#solution")
    for _ in range(3):
        page.click("#step")
    page.wait_for_selector("#loss-now:has-text('after 3 steps')")
    weights = [[[0.15, 0.2], [0.25, 0.3]], [[0.4, 0.45], [0.5, 0.55]]]
    names = {"activation": "sigmoid", "output": "sigmoid"}
    model = bp.MLP.from_weights(weights, [[0.35] * 2, [0.6] * 2], **names)
    optimizer = bp.SGD(model.parameters(), 0.5)
    history = bp.train(model, [[0.05, 0.1]], [[0.01, 0.99]], optimizer, epochs=4)
    assert loss(page) == pytest.approx(history.loss[3], abs=5e-7)


def test_a_network_can_be_resized_and_edited(page):
    example(page, "network")
    page.fill("#sizes", "1, 1")
    assert page.get_by_label("weight 1").input_value() == "0.15"
    page.select_option("#numbers select", "tanh")
    for name, number in {"weight 1": "2", "bias": "-0.5", "input x": "1", "target": "0"}.items():
        page.get_by_label(name).fill(number)
    assert settle(page, "network") == ""
    assert loss(page) == pytest.approx(math.tanh(1.5) ** 2 / 2, abs=5e-7)
    page.select_option("#loss", "hinge")
    assert "hinge" in settle(page, "network").lower()
    page.get_by_label("target").fill("-1")
    assert settle(page, "network") == ""
    assert loss(page) == pytest.approx(1 + math.tanh(1.5), abs=5e-6)


def test_a_scripts_line_is_marked_and_mended(page):
    code = XOR.replace("z**2)", "z**2)  # the slope")
    plots = "import matplotlib.pyplot as plt\nfigure, (a, b, c) = plt.subplots(1, 3)\n"
    assert run(page, "script", plots + code) == ""
    assert marked(page, "script") == ["    d1 = dh * (1 - z**2)  # the slope"]
    assert page.inner_text("#verdict .added") == "+   d1 = dh * (1 - h**2)"
    page.click("#apply")
    assert settle(page, "script") == ""
    assert page.inner_text("#verdict b") == "W1, b1, W2, b2: right."
    assert code_in(page, "script") == plots + code.replace("z**2", "h**2")
    assert not marked(page, "script") and page.is_hidden("#apply")


def test_a_script_that_raises_has_its_line_marked(page):
    assert run(page, "script", "import numpy\nimport pandas\n") == ""
    assert marked(page, "script") == ["import pandas"]
    assert "only NumPy and the standard library" in page.inner_text("#verdict")


SAVED = {
    "bom.py": XOR.replace("\n", "\r\n").encode("utf-8-sig"),
    "gbk.py": f"# coding: gbk\n# 反向传播\n{XOR}".encode("gbk"),
    "net.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": f"%ls\n{XOR}"}]}).encode(),
}


def upload(page, control, name, content):
    page.set_input_files(control, {"name": name, "mimeType": "text/plain", "buffer": content})


@pytest.mark.parametrize("name", SAVED)
def test_a_file_opens_as_it_was_saved(page, name):
    assert run(page, "script", "pass") == ""
    upload(page, "#open", name, SAVED[name])
    page.wait_for_selector("#apply:visible")
    assert marked(page, "script") == ["    d1 = dh * (1 - z**2)"]


def test_a_script_finds_its_data_and_its_modules_as_they_are_now(page):
    for slope, title in (("1 - h", "wrong."), ("1 - h**2", "right.")):
        upload(page, "#beside", "maths.py", f"def slope(h):\n    return {slope}\n".encode())
        assert not run(page, "script", "import maths\n" + XOR.replace("1 - z**2", "maths.slope(h)"))
        assert page.inner_text("#verdict b").endswith(title)
    page.set_input_files("#beside", [])


def test_a_link_restores_the_input_and_its_code_waits(page, site):
    code = f"{START}print('δ & #1 + 100%')\nValue(2) ** 3"
    assert run(page, "expression", code) == ""
    page.click("#expression .share")
    link = page.url
    page.goto("about:blank")
    page.goto(link)
    page.click("[data-view=network]")
    assert settle(page, "network") == ""  # so Python has loaded, and would have run it
    page.click("#step")
    page.wait_for_selector("#loss-now:has-text('after 1 step')")
    stepped = loss(page)
    page.click("#network .share")
    network = page.url
    page.click("[data-view=expression]")
    assert code_in(page, "expression") == code and page.is_hidden("#expression .output")
    assert "press Run" in page.inner_text("#expression .notice")
    page.click("#expression .run")
    assert settle(page, "expression") == "" and "δ & #1 + 100%" in page.inner_text("#printed")
    example(page, "network")
    page.goto(network)
    page.wait_for_selector(f"#loss-now:text-is('The loss is {stepped}.')")


@pytest.mark.parametrize("text", ["{", "[]", '{"weights": [[[1, 2]]], "activations": ["<b>"]}'])
def test_a_damaged_link_says_so(page, site, text):
    example(page, "network")
    page.goto(f"{site}#{urlencode({'view': 'network', 'input': text})}")
    page.wait_for_selector("#network .notice:has-text('damaged')")
    assert settle(page, "network") == "" and loss(page) == 0.298371


@pytest.mark.parametrize("view", ["expression", "network", "script"])
def test_each_view_fits_a_phone_and_has_a_dark_theme(page, view):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    example(page, view)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 30)"
    assert view == "script" or "#14181e" in shown(page, f"#{view} .picture")


def test_the_keyboard_alone_gets_from_the_views_to_the_fix(page):
    example(page, "script")
    page.focus("[data-view=script]")
    for _ in range(12):
        if page.evaluate("document.activeElement.id") != "apply":
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.wait_for_selector("#verdict b:text-is('W1, b1, W2, b2: right.')")
    assert page.evaluate("document.activeElement.textContent") == "Check"


def test_each_view_works_in_firefox(site):
    # Playwright drives only its own build of Firefox.
    webdriver = pytest.importorskip("selenium.webdriver", reason="Firefox is driven by Selenium")
    options = webdriver.FirefoxOptions()
    options.binary_location = needed("firefox-esr")
    options.add_argument("--headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(needed("geckodriver"))) as browser:
        browser.implicitly_wait(PATIENCE)

        def find(selector):
            return browser.find_element("css selector", selector)

        def awaited(name, text):
            return browser.find_element("xpath", f"//*[@id='{name}'][contains(., '{text}')]")

        browser.get(site)
        assert "w is -0.5, with gradient 1.5728" in find("#graph img").get_attribute("alt")
        browser.switch_to.frame(find("#steps iframe"))
        awaited("counter", "0 / 9")
        find("#next").send_keys(webdriver.Keys.ENTER)
        assert awaited("counter", "1 / 9").is_displayed()
        browser.switch_to.default_content()

        find("[data-view=network]").click()
        assert find("#solution .katex").is_displayed()
        find("#step").click()
        assert "0.280471" in awaited("loss-now", "after 1 step").text

        find("[data-view=script]").click()
        assert "z**2" in find("#script .cm-line:has(.cm-lintRange-error)").text
        find("#apply").click()
        assert awaited("verdict", "W1, b1, W2, b2: right.").is_displayed()

        code = (Path(__file__).parent / "in_pyodide.py").read_text()
        browser.get(f"{site}#{urlencode({'view': 'expression', 'input': code})}")
        find("#expression .notice:not(:empty)")
        find("#expression .run").click()
        assert awaited("printed", "done").text == "done"
