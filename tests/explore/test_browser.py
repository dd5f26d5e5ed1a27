from base64 import b64encode

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from checkpoint_hub.model.text import printable
from tests.explore.helpers import HOSTILE, corpus, holding, hostile_views, normal, program

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]

#: The lowest contrast, by the WCAG formula, of any text against the fills behind it.
CONTRAST = """backdrop => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const paint = colour => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(c => ((c / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const texts = [...document.querySelectorAll(".ckpt-hub :not(style)")].filter(e => e.firstChild?.nodeType == 3);
    return Math.min(...texts.map(element => {
        const style = getComputedStyle(element);
        paint(backdrop);
        const behind = paint(style.backgroundColor), ink = paint(style.color);
        return Math.max(behind / ink, ink / behind);
    }));
}"""


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=QUIET) as running:
        yield running


def test_folding_works_without_scripts(browser, tmp_path):
    model = {f"layers.{at}.{part}": normal(4) for at in range(24) for part in ("gain", "shift")}
    view = holding(model | {"head": normal(3), "optimizer.exp_avg": normal(4)}).tree()
    (tmp_path / "view.html").write_text(view.page(), encoding="utf-8")
    page, requests = browser.new_page(java_script_enabled=False), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "view.html").as_uri())
    for branch, leaf, starts_open in (("layers.{0..23}", "shift", True), ("optimizer state", "exp_avg", False)):
        for expected in (starts_open, not starts_open):
            assert page.get_by_text(leaf).is_visible() == expected
            page.get_by_text(branch).click()
    assert requests == [page.url]


def test_names_stay_text(browser):
    page = browser.new_page()
    # The bare fragments, as a notebook gets them: a whole page has a policy that would hide a slip.
    page.set_content("".join(view._repr_html_() for view in hostile_views()))
    assert page.locator("script, [onerror], img:not([src^='data:image/png'])").count() == 0
    assert page.locator("body > *").count() == len(hostile_views())
    cells = page.locator("td").all_text_contents()
    assert page.title() == "" and all(printable(text) in cells for text in HOSTILE)


@pytest.mark.parametrize(("ink", "backdrop"), [("#212121", "#ffffff"), ("#e0e0e0", "#111111")])
def test_readable_in_a_light_and_a_dark_notebook(browser, ink, backdrop):
    views = [corpus("torch/zip-module-tied").tree(), corpus("torch/zip-quantized").tree(), *hostile_views()[1:6]]
    page = browser.new_page()
    page.set_content(f'<body style="color:{ink};background:{backdrop}">' + "".join(v._repr_html_() for v in views))
    assert 4.5 <= page.evaluate(CONTRAST, backdrop) <= 21


def test_pictures_decode_and_show_where_the_nan_is(browser):
    array = normal(400, 400)
    array[-1, 0] = np.nan
    stats = holding({"x": array}).stats("x")
    page = browser.new_page()
    page.set_content(f'{stats._repr_html_()}<img src="data:image/png;base64,{b64encode(stats.png()).decode()}">')
    inline, figure = page.evaluate("""[...document.images].map(image => {
        const [width, height] = [image.naturalWidth, image.naturalHeight];
        const canvas = new OffscreenCanvas(width, height).getContext("2d");
        canvas.drawImage(image, 0, 0);
        const pixels = [...new Uint32Array(canvas.getImageData(0, 0, width, height).data.buffer)];
        const pink = [...pixels.keys()].filter(at => pixels[at] == 0xffc800ff);
        return pink.map(at => [Math.floor(at / width) / height, at % width / width]);
    })""")
    assert inline == [[79 / 80, 0]]
    assert figure and all(down > 0.8 and 0.5 < across < 0.55 for down, across in figure)
