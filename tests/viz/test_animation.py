"""animate_backward, in a real browser."""

import pytest
from own_values import Overwrites, named

import micrograd_bp as bp
from micrograd_bp import Value
from micrograd_bp.engine import topological
from micrograd_bp.viz import animate_backward

SCREENS = {
    "desk": {"viewport": {"width": 1000, "height": 600}},
    "projector": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True},
    "sideways": {"viewport": {"width": 844, "height": 390}, "has_touch": True, "is_mobile": True},
    "narrow": {"viewport": {"width": 356, "height": 600}},  # leaves a notebook's frame 340 wide
}


@pytest.fixture
def screen():
    return "desk"


@pytest.fixture
def page(browser, screen):
    """Offline, and any script error or request for another file fails the test."""
    context = browser.new_context(offline=True, reduced_motion="reduce", **SCREENS[screen])
    page, trouble = context.new_page(), []
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request))
    yield page
    context.close()
    assert trouble == []


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """The address of the page for a 3-4-4-1 network."""
    model = bp.MLP(3, [4, 4, 1], activation="tanh", seed=0)
    path = tmp_path_factory.mktemp("network") / "page.html"
    animate_backward((model([2.0, 3.0, -1.0]) - 1) ** 2, path, model=model)
    return path.as_uri()


@pytest.fixture
def show(page, tmp_path):
    def show(root, **options):
        animate_backward(root, tmp_path / "page.html", **options)
        page.goto((tmp_path / "page.html").as_uri())

    return show


def shared():
    x = Value(2.0, label="x")
    h = x * x
    y = h * h - h
    h.label, y.label = "h", "y"
    return y


def said(page, *ids):
    return page.evaluate("ids => ids.map(id => document.getElementById(id).textContent)", ids)


def boxes(page):
    """Each box's data and gradient, by its title."""
    found = page.locator(".node:not(.constant)").evaluate_all(
        "nodes => nodes.map(n => [...n.querySelectorAll('text')].map(t => t.textContent))"
    )
    return {texts[-5]: (texts[-3], texts[-1]) for texts in found}


def test_the_steps_teach_the_chain_rule(page, show):
    show(shared())
    frames = [boxes(page)]
    assert frames[0] == {"x": ("2", "?"), "h": ("?", "?"), "v1": ("?", "?"), "y": ("?", "?")}
    for formula in [
        "h = x × x = 2 × 2 = 4",
        "v1 = h × h = 4 × 4 = 16",
        "y = v1 − h = 16 − 4 = 12",
        "∂y/∂y = 1",
    ]:
        page.keyboard.press("ArrowRight")
        assert said(page, "formula") == [formula]
        frames.append(boxes(page))
    for step in [
        ["1", "1", "1", "∂y/∂v1 = 1"],
        ["1", "−1", "−1", "∂y/∂h = −1 so far, with 2 more to add"],
        ["1", "4", "4", "∂y/∂h = −1 + 4 = 3 so far, with 1 more to add"],
        ["1", "4", "4", "∂y/∂h = −1 + 4 + 4 = 7"],
        ["7", "2", "14", "∂y/∂x = 14 so far, with 1 more to add"],
        ["7", "2", "14", "∂y/∂x = 14 + 14 = 28"],
    ]:
        page.click("#next")
        assert said(page, "upstream", "local", "contribution", "sum") == step
        assert page.is_visible("#product") and page.locator(".edge.active").count() == 1
        frames.append(boxes(page))
    assert frames[7]["h"] == ("4", "3 + …") and frames[-1]["x"] == ("2", "28")
    assert page.is_disabled("#next")
    for frame in reversed(frames[:-1]):
        page.keyboard.press("ArrowLeft")
        assert boxes(page) == frame


def test_the_last_frame_is_what_backward_gives(page, show):
    model = bp.MLP(2, [3, 2], activation="tanh", seed=0)
    root = bp.losses.cross_entropy(model([0.5, -1.0]), 1)
    root.backward()
    for k, node in enumerate(topological(root)):
        node.label = f"n{k}"
    wanted = {node.label: (node.data, node.grad) for node in topological(root)}
    root.backward()  # neither doubled gradients nor an update may reach the page
    model.set_vector(model.get_vector() + 1)
    show(root, precision=17)
    page.keyboard.press("End")
    shown = {k: tuple(float(x.replace("−", "-")) for x in v) for k, v in boxes(page).items()}
    assert shown == wanted


def test_a_hand_written_step_shows_its_contribution(page, show):
    a = Value(3.0, label="a")
    out = Value(9.0, (a,), "square", "out")

    def backward():
        a.grad += 6 * out.grad

    out._backward = backward
    show(out * a)
    page.keyboard.press("End")
    assert said(page, "local", "contribution", "sum") == ["?", "18", "∂v1/∂a = 9 + 18 = 27"]
    assert repr(a.grad) == "0"


def test_a_jitted_call_shows_no_numbers_of_its_own(page, show):
    def both(a, b):
        return [a * b, a - b]

    a, b = Value(2.0, label="a"), Value(3.0, label="b")
    product, difference = bp.jit(both)(a, b)
    show(product * difference)
    assert page.locator("#n2 text").all_text_contents() == ["v1", "jit both"]
    formulas = []
    for _ in range(11):
        page.keyboard.press("ArrowRight")
        formulas += said(page, "formula")
    assert formulas[:2] == ["v1 = jit both(a, b) = jit both(2, 3)", "v2 = v1[0] = 6"]
    assert formulas[7:9] == ["∂v4/∂v3 = 6", "∂v4/∂v2 = −1"]
    assert said(page, "counter", "upstream", "sum") == ["11 / 11", "…", "∂v4/∂b = −8"]


def test_play_runs_to_the_end_and_pauses(page, show):
    page.clock.install(time=0)
    page.clock.pause_at(1)
    show(shared())
    page.click("#play")
    page.clock.run_for(3000)
    page.focus("#play")
    page.keyboard.press("Space")  # on the focused button, where it must act only once
    page.clock.run_for(9000)
    assert said(page, "counter", "play") == ["3 / 10", "Play"]
    page.keyboard.press("Space")
    page.clock.run_for(60_000)
    assert said(page, "counter", "play") == ["10 / 10", "Play"]
    page.locator("#slider").fill("4")
    assert said(page, "formula") == ["∂y/∂y = 1"]
    page.keyboard.press("Home")
    assert said(page, "counter") == ["0 / 10"]


def test_pan_and_zoom(page, show):
    show(shared())
    where = page.locator("#n0 > :first-child").bounding_box
    start = where()
    page.mouse.move(500, 100)
    page.mouse.down()
    page.mouse.move(560, 130)
    page.mouse.up()
    page.mouse.move(300, 200)
    assert (where()["x"] - start["x"], where()["y"] - start["y"]) == pytest.approx((60, 30), abs=1)
    page.keyboard.press("+")
    assert where()["width"] == pytest.approx(1.25 * start["width"], abs=1)
    page.dispatch_event("#stage", "wheel", {"deltaY": -500, "clientX": 900, "clientY": 200})
    assert where()["width"] > 3 * start["width"] and where()["x"] < -where()["width"]
    page.keyboard.press("End")  # writes to that box, so the view goes back to it
    assert 0 < where()["x"] + where()["width"] / 2 < 1000
    page.keyboard.press("Home")
    page.click("#fit")
    assert where() == pytest.approx(start, abs=1)


# Presses Next to the end, and measures each step as it is on the screen.
TOUR = """() => {
  const one = (selector) => document.querySelector(selector);
  const all = (selector) => [...document.querySelectorAll(selector)];
  const rect = (part) => part.getBoundingClientRect();
  const inside = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1
    && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
  const meet = (a, b) => a.left < b.right && b.left < a.right
    && a.top < b.bottom && b.top < a.bottom;
  const pixels = (text) => text.getAttribute("font-size") * text.getScreenCTM().a;
  const onScreen = (path, share) =>
    path.getPointAtLength(share * path.getTotalLength()).matrixTransform(path.getScreenCTM());
  const within = ({ x, y }, box, slack) => x > box.left - slack && x < box.right + slack
    && y > box.top - slack && y < box.bottom + slack;
  const visible = (text) => text.checkVisibility({ visibilityProperty: true });
  function carriesItsCaption(edge) {
    const texts = [...edge.querySelectorAll("text")].filter(visible).map(rect);
    if (!texts.length) return true;
    const x = (texts[0].left + texts.at(-1).right) / 2, y = (texts[0].top + texts[0].bottom) / 2;
    const path = edge.querySelector("path");
    const points = Array.from({ length: 65 }, (_, k) => onScreen(path, k / 64));
    return points.some((point) => Math.hypot(point.x - x, point.y - y) < 4);
  }
  const found = [];
  while (!one("#next").disabled) {
    one("#next").click();
    const step = steps[slider.value], back = "from" in step, panel = one("#panel");
    const boxes = all([step.box, ...(step.operands ?? [step.from])].map((k) => `#n${k}`).join());
    const read = [...boxes, ...(back ? all(".edge.active .caption") : [])];
    const paths = all(".edge.active path");
    const touches = (point) => boxes.some((box) => within(point, rect(box), 20));
    found.push({
      back,
      inSight: [...read, ...paths].every((part) => inside(rect(part), rect(one("#stage")))),
      apart: read.every((a) => read.every((b) => a === b || !meet(rect(a), rect(b)))),
      joined: paths.every((path) => touches(onScreen(path, 0)) && touches(onScreen(path, 1))),
      onEdge: all(".edge.active").every(carriesItsCaption),
      smallest: Math.min(...read.flatMap((part) => [...part.querySelectorAll("text")]).map(pixels)),
      whole: panel.scrollHeight <= panel.clientHeight
        && all("#panel *, nav *").every((part) => inside(rect(part), rect(document.body))),
    });
  }
  return found;
}"""


def assert_readable(steps, least):
    for key in ("inSight", "apart", "joined", "onEdge", "whole"):
        assert [k for k, step in enumerate(steps, 1) if not step[key]] == [], key
    assert min(step["smallest"] for step in steps) > least - 0.01


# In pixels.
LEAST_TEXT = [
    ("phone", 11),
    pytest.param("sideways", 11, marks=pytest.mark.slow),
    ("projector", 14),
]


@pytest.mark.parametrize("screen, least", LEAST_TEXT)
def test_each_step_is_in_sight_and_readable(page, network, least):
    page.goto(network)
    assert page.evaluate("document.querySelector('#n0').getScreenCTM().a") * 10 > least - 0.01
    for _ in range(4):
        page.keyboard.press("+")
    steps = page.evaluate(TOUR)
    assert len(steps) == 91 and sum(step["back"] for step in steps) == 71
    assert_readable(steps, least)


def two_by_two():
    weights = [[[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]]
    biases = [[0.35, 0.35], [0.60, 0.60]]
    model = bp.MLP.from_weights(weights, biases, activation="sigmoid", output="sigmoid")
    return bp.losses.half_squared_error(model([Value(0.05), Value(0.1)]), [0.01, 0.99])


@pytest.mark.slow
@pytest.mark.parametrize("screen, least", LEAST_TEXT)
@pytest.mark.parametrize("direction", ["LR", "RL", "TB", "BT"])
def test_each_factor_is_on_its_own_edge(page, show, direction, least):
    for root in (two_by_two(), shared()):
        show(root, direction=direction)
        assert_readable(page.evaluate(TOUR), least)


@pytest.mark.parametrize("screen", ["narrow"])
def test_each_step_is_readable_in_a_narrow_frame(page):
    page.set_content(animate_backward(two_by_two())._repr_mimebundle_()["text/html"])
    frame = page.frames[1]
    frame.wait_for_function("innerWidth === 340 && counter.textContent")
    assert_readable(frame.evaluate(TOUR), 9)


@pytest.mark.parametrize("screen", ["phone"])
def test_a_result_of_very_many_operands_stays_readable(page, show):
    show(bp.MLP(30, [1], seed=0)([Value(1.0) for _ in range(30)]))
    page.keyboard.press("ArrowRight")
    box = page.locator(".node.active").bounding_box()
    assert 0 <= box["x"] <= 390 - box["width"] and box["y"] >= 0 and box["height"] > 60


def test_a_drag_puts_the_boxes_of_a_close_up_back(page, network):
    page.goto(network)
    places = """[...document.querySelectorAll('.node, .edge > *')].map(
        part => [part.style.transform, part.getAttribute('d'), part.getAttribute('points')].join()
    ).sort()"""
    start = page.evaluate(places)
    page.locator("#slider").fill("11")
    assert page.evaluate(places) != start and page.is_visible("#veil")
    page.drag_and_drop("#stage", "#panel")
    assert page.evaluate(places) == start and page.is_hidden("#veil")


def test_fit_holds_until_a_zoom_or_a_restart(page, network):
    def after(*keys):
        for key in keys:
            page.keyboard.press(key)
        paper, stage = (page.locator(x).bounding_box() for x in ("#graph0", "#stage"))
        return "fitted" if paper["height"] <= stage["height"] else "near"

    page.goto(network)
    assert after("0", "ArrowRight") == after("ArrowLeft") == after("End", "ArrowLeft") == "fitted"
    assert after("+", "ArrowLeft") == "near"
    assert after("0") == "fitted"
    assert after("Home") == after("ArrowRight") == "near"


def test_space_plays_after_a_click_on_any_control(page, show):
    page.clock.install(time=0)
    page.clock.pause_at(1)
    show(shared())
    for control in ["restart", "fit", "next", "back", "zoom-in", "zoom-out", "slider"]:
        page.click(f"#{control}")
        for label in ("Pause", "Play"):
            page.keyboard.press("Space")
            assert said(page, "play") == [label], control


def test_scrubbing_changes_the_address_once(page, show):
    page.clock.install(time=0)
    page.clock.pause_at(1)
    show(shared())
    page.evaluate("""() => {
      const replace = history.replaceState.bind(history);
      window.written = [];
      history.replaceState = (...given) => written.push(given[2]) && replace(...given);
    }""")
    for key in ["ArrowRight"] * 9 + ["ArrowLeft"] * 2:
        page.keyboard.press(key)
        page.clock.run_for(100)
    page.clock.run_for(1000)
    assert page.evaluate("[written, location.hash]") == [["#step=7"], "#step=7"]


@pytest.mark.parametrize("screen", ["phone"])
def test_wide_boxes_shrink_and_do_not_cover_each_other(page, show):
    x = Value(2.0, label="a very long name for one input")
    y = x.tanh()
    y.label = "an_even_longer_name_with_no_spaces_in_it_anywhere_at_all"
    show(y)
    found = [(step["inSight"], step["apart"], step["whole"]) for step in page.evaluate(TOUR)]
    assert found == [(True, True, True)] * 3


@pytest.mark.parametrize("screen", ["phone"])
def test_a_phone_pinches_pans_and_taps(page, show):
    show(shared())
    hint = page.inner_text("#hint")
    assert "pinch" in hint and "Space" not in hint
    session = page.context.new_cdp_session(page)

    def touch(*moves):
        kinds = ["touchStart", *["touchMove"] * (len(moves) - 1), "touchEnd"]
        for kind, fingers in zip(kinds, [*moves, []], strict=True):
            points = [{"x": x, "y": y, "id": k} for k, (x, y) in enumerate(fingers)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def where():
        box = page.eval_on_selector("#n1", "box => box.getBoundingClientRect().toJSON()")
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, box["width"]

    x, y, width = where()
    touch(*([(x, y - gap), (x, y + gap)] for gap in (20, 40, 60)))
    assert where() == pytest.approx((x, y, 3 * width), abs=1)
    touch(*([(x, y - gap), (x, y + gap)] for gap in (90, 60, 30)))
    touch([(x, y)], [(x - 30, y + 40)])
    assert where() == pytest.approx((x - 30, y + 40, width), abs=1)
    assert said(page, "counter") == ["0 / 10"]  # none of that was a tap
    touch([(x - 30, y + 40)])
    assert said(page, "heading") == ["Backward: from y to h"]


def test_a_click_on_a_box_goes_to_each_arrival_of_its_gradient(page, show):
    show(shared())
    visited = []
    for box in ["#n1", "#n1", "#n1", "#n1", "#n3", "#n0"]:
        page.click(box)
        visited += said(page, "counter")
    page.mouse.click(5, 5)
    assert [*visited, *said(page, "counter")] == [f"{k} / 10" for k in (6, 7, 8, 6, 4, 9, 9)]


def test_a_step_has_a_link(page, show):
    show(shared())
    page.locator("#slider").fill("7")
    address, frame = page.url, boxes(page)
    assert address.endswith("#step=7")
    page.reload()
    assert said(page, "counter") == ["7 / 10"] and boxes(page) == frame
    for ending, step in [("2", 2), ("99", 10), ("x", 0)]:
        page.goto(address[:-1] + ending)
        page.wait_for_function(f"counter.textContent === '{step} / 10'", timeout=5000)


def test_space_presses_a_focused_button_and_restart_resets_the_view(page, network):
    page.goto(network)
    where = page.locator("#n0 > :first-child").bounding_box
    start = where()
    page.focus("#next")
    page.keyboard.press("Space")
    page.keyboard.press("Space")
    assert said(page, "counter", "play") == ["2 / 91", "Play"]
    page.dispatch_event("#stage", "wheel", {"deltaY": -500, "clientX": 900, "clientY": 200})
    assert where() != start
    page.focus("#restart")
    page.keyboard.press("Space")
    assert said(page, "counter") == ["0 / 91"] and where() == pytest.approx(start)


def test_the_panel_names_the_use_the_formula_and_the_nan(page, show):
    x = Value(3.0, label="x")
    y = x * x
    y.label = "y"
    show(y)
    assert "Space" in page.inner_text("#hint") and "pinch" not in page.inner_text("#hint")
    page.locator("#slider").fill("3")
    panel = page.inner_text("#panel")
    assert "x = 3 through the first operand" in panel and "local ∂y/∂x" not in panel
    page.keyboard.press("End")
    assert "3 through the second operand" in page.inner_text("#panel")
    show((-y).log() ** 2)
    page.locator("#slider").fill("4")
    assert "NaN starts at step 3: v2 = log(v1) = log(−9)" in page.inner_text("#panel")


def test_a_students_slip_is_shown_as_theirs(page, show):
    x = named("x", Overwrites(3.0))
    show(x * x)
    page.keyboard.press("End")
    assert boxes(page)["x"] == ("3", "3")
    assert said(page, "sum", "note") == [
        "∂v1/∂x = 3 + 3 = 6",
        "The chain rule gives 6, but your x.grad is 3.",
    ]


# The least contrast of any text with what lies behind it, at each step, as WCAG defines it.
CONTRASTS = """() => {
  const style = getComputedStyle, rgb = (color) => color.match(/[\\d.]+/g).map(Number);
  const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  const light = (c) =>
    [0.2126, 0.7152, 0.0722].reduce((s, w, k) => s + w * linear(c[k] / 255), 0.05);
  const opacity = (part) => (part ? style(part).opacity * opacity(part.parentElement) : 1);
  function contrast(text) {
    const drawn = text instanceof SVGElement;
    const { x, y, width, height } = text.getBoundingClientRect();
    const paints = document.elementsFromPoint(x + width / 2, y + height / 2).map((part) =>
      part.matches("polygon, .node path") ? style(part).fill : style(part).backgroundColor);
    const behind = rgb(paints.find((paint) => paint.startsWith("rgb(")));
    const ink = rgb(style(text)[drawn ? "fill" : "color"]), share = opacity(text);
    const ratio = light(ink.map((c, k) => share * c + (1 - share) * behind[k])) / light(behind);
    return Math.max(ratio, 1 / ratio);
  }
  const least = [];
  for (let step = 0; step <= slider.max; step++) {
    slider.value = step;
    slider.dispatchEvent(new Event("input"));
    document.getElementById("fit").click();
    const texts = [...document.querySelectorAll("text, #panel *, nav button, #counter")];
    const shown = texts.filter((text) => text.checkVisibility({ visibilityProperty: true }));
    least.push(Math.min(...shown.map(contrast)));
  }
  return least;
}"""


def test_all_text_has_enough_contrast_in_both_themes(page, show):
    model = bp.MLP(1, [1], seed=0)
    show((model([Value(2.0)]) - 9).log(), model=model)
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        assert min(page.evaluate(CONTRASTS)) >= 4.5


def test_labels_stay_text(page, show):
    label = "</script><!--<script><b id=bold>$svg \\N &amp; \"'"
    show(Value(2.0, label=label).exp())
    page.keyboard.press("End")
    assert boxes(page)[label] == ("2", "7.389")
    assert said(page, "heading") == [f"Backward: from v1 to {label}"]
    assert page.locator("#bold").count() == 0


def test_a_lone_leaf(page, show):
    show(Value(2.0, label="x"))
    page.keyboard.press("End")
    assert boxes(page) == {"x": ("2", "1")}


def test_it_follows_the_dark_theme(page, show):
    show(shared())
    paints = """['#graph0 > polygon', '#n0 text'].map(
        selector => getComputedStyle(document.querySelector(selector)).fill)"""
    assert page.evaluate(paints) == ["rgb(255, 255, 255)", "rgb(31, 35, 40)"]
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paints) == ["rgb(20, 24, 30)", "rgb(233, 237, 242)"]


def test_two_in_one_notebook_keep_apart(page):
    page.set_content(animate_backward(shared())._repr_mimebundle_()["text/html"] * 2)
    first, second = (page.frame_locator(f"iframe >> nth={k}") for k in range(2))
    first.locator("#next").click()
    assert [frame.locator("#counter").text_content() for frame in (first, second)] == [
        "1 / 10",
        "0 / 10",
    ]


def test_a_frame_that_loads_while_hidden(page):
    frame = animate_backward(shared())._repr_mimebundle_()["text/html"]
    page.set_content(f"{frame}<div hidden>{frame}</div>")
    page.evaluate("document.querySelector('div').hidden = false")
    look = "[document.querySelector('.graph').style.transform, n0.outerHTML]"
    _, plain, late = page.frames
    plain.wait_for_function(f"{look}[0]")  # on a busy machine, it may not be laid out yet
    late.wait_for_function(f"seen => String({look}) === String(seen)", arg=plain.evaluate(look))


def test_a_big_graph_is_refused(tmp_path):
    y = Value(1.0)
    for _ in range(199):
        y = y.sin()
    assert animate_backward(y).source.count("->") == 199
    with pytest.raises(ValueError, match=r"201 values.*limit is 200.*draw_graph"):
        animate_backward(y.sin(), tmp_path / "page.html")
    assert list(tmp_path.iterdir()) == []
