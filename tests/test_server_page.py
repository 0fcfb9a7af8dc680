"""The server's page, in headless Chromium."""

import ftrs
import pytest
from browser_helpers import launch_chromium
from server_helpers import TIMEOUT_SECONDS, run_server

MARKUP_LABEL = "<img src=x onerror=alert(1)>"
MARKUP_TEXT = "😀 refund <script>alert(2)</script> <b>退款</b> &amp; parcel"


@pytest.fixture
def page():
    with launch_chromium() as browser:
        yield browser.new_page()


def test_page_shows_predictions_and_markup_as_text(page, tmp_path):
    from playwright.sync_api import expect

    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    texts, labels = ["refund 退款", "parcel"] * 20, [MARKUP_LABEL, "shipping"] * 20
    model = ftrs.train_supervised(texts, labels=labels, thread=1, verbose=0)
    model.save_model(tmp_path / "model.bin")
    urls, errors = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    with run_server(f"m={tmp_path / 'model.bin'}", token="secret") as server:
        page.goto(server.url)
        page.get_by_label("Token").fill("secret")
        page.get_by_label("Token").press("Enter")
        page.locator("textarea").fill(MARKUP_TEXT)
        expect(page.locator("#words")).to_have_text(MARKUP_TEXT)
        for label in (MARKUP_LABEL, "shipping"):
            page.get_by_role("button", name=label).click()
            expect(page.locator("#explained-label")).to_have_text(label)
            expected = model.explain(MARKUP_TEXT, label)
            row = page.get_by_role("row").filter(has_text=label)
            probability = float(row.get_by_role("cell").last.text_content())
            assert probability == pytest.approx(expected.probability, abs=0.00052)
            spans = page.locator("#words span")
            assert spans.all_text_contents() == [word.text for word in expected.words]
            color = "42, 120, 214" if label == MARKUP_LABEL else "235, 104, 52"
            assert color in spans.filter(has_text="refund").get_attribute("style")
        assert page.locator("#result :is(img, script, b)").count() == 0
        page.screenshot(path=tmp_path / "page.png")
        page.locator("textarea").fill("x" * 100_001)
        expect(page.get_by_role("alert")).to_contain_text("at most 100000 bytes")
    assert errors == [] and all(url.startswith(server.url) for url in urls)
