"""The page in a real browser, which scripts/test.sh finds or installs."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.review.support import TEXTS, labels, list_corpus, review, write_source
from tests.support import command, write_audio

MARKUP = "</script><img src=x onerror=alert(1)><script>alert(2)</script><!-- $data ${script} &amp;"


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (program := os.environ.get("SPEECHPT_BROWSER") or next(filter(None, found), None)):
        pytest.skip("needs Chromium: run scripts/test.sh, or set SPEECHPT_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-background-networking"]
        )


@pytest.fixture
def tabs(browser):
    """Opens page.html in a new tab. No tab may make a request, raise an error or a dialog, or break its policy."""
    contexts, events = [], []

    def new_tab(fresh=False, script="", **options):
        if fresh or not contexts:
            contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        address = Path("page.html").resolve().as_uri()
        page.on("request", lambda x: x.url == address or x.url.startswith("data:") or events.append(x.url))
        page.on("console", lambda x: x.type == "error" and events.append(x.text))
        page.on("pageerror", events.append)
        page.on("dialog", lambda x: (events.append(x.message), x.dismiss()))
        page.add_init_script(script)
        page.goto(address)
        return page

    expect.set_options(timeout=30_000)
    yield new_tab
    for context in contexts:
        context.close()
    assert events == []


def save(page, name="saved.jsonl"):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(name)
    return name


def wait_until(page, condition):
    page.wait_for_function(f"() => {condition}")


def test_play_correct_drop_reload_and_save_gives_those_labels(recogniser, tabs):
    list_corpus(write_source())
    clips = review(recogniser)["clips"]
    first, second, third, fourth = (Path(clip["name"]).stem for clip in clips[:4])
    page = tabs()
    expect(page.locator("#label")).to_have_text(clips[0]["label"])

    page.keyboard.press("Space")
    wait_until(page, "player.audio.ended && player.bars.some((peak) => peak > 0.5)")
    assert page.evaluate("player.audio.duration") == pytest.approx(clips[0]["seconds"], abs=0.1)
    page.locator("#label .word").first.click()
    wait_until(page, "player.audio.paused && player.audio.currentTime >= player.stretch[1] - 0.1")

    page.keyboard.press("c")
    page.keyboard.press("Control+a")
    page.keyboard.type("cab d")  # `c` and `d` are shortcuts outside the editor
    page.keyboard.press("Alt+1")
    page.keyboard.press("Enter")
    for key in "dkdu":  # drop the second, keep the third, and take back the dropping of the fourth
        page.keyboard.press(key)
    page.keyboard.press("c")
    page.locator("#correction").fill("never finished")
    page.reload()
    expect(page.locator("#correction")).to_have_value("never finished")
    page.close()

    page = tabs()
    expect(page.locator("#list .chip")).to_have_text(["Corrected", "Dropped", "Kept", "Corrected"])
    expect(page.locator("#unsaved")).to_have_text("4 not yet in a file")
    assert list_corpus("source", "--corrections", save(page)) == 0
    expected = {f"clip{n}": text for n, text in enumerate(TEXTS) if f"clip{n}" != second}
    assert labels() == expected | {first: "cab dé", fourth: "never finished"} and third in labels()

    elsewhere = tabs(fresh=True, viewport={"width": 360, "height": 700})
    expect(elsewhere.locator("#progress")).to_have_text("0 of 8 checked")
    elsewhere.locator("#file").set_input_files("source/clip0.txt")
    expect(elsewhere.locator("#notice")).to_contain_text("is not a whole file of corrections")
    elsewhere.locator("#file").set_input_files("saved.jsonl")
    expect(elsewhere.locator("#correction")).to_have_value("cab dé")
    beside = tabs()
    elsewhere.locator("#clear").click()
    expect(beside.locator("#progress")).to_have_text("3 of 8 checked")
    assert command("manifest", "--corrections", save(elsewhere, "again.jsonl"), "--dest", "labelled") == 0
    assert labels() == expected | {fourth: "never finished"}
    assert elsewhere.evaluate("document.documentElement.scrollWidth") <= 360


def test_markup_stays_text_everywhere(recogniser, tabs):
    name = "<img src=x onerror=alert(3)>'\"&.wav"
    rows = [(f"{n}{name}", text, f"{n % 2}{MARKUP}") for n, text in enumerate([MARKUP, "مرحبا بكم", "你好世界"])]
    for number, row in enumerate(rows):
        write_audio(Path(row[0]), 48000, seed=number)
    with open("corpus.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "text", "speaker"), *rows])
    data, model = "<b onclick=alert(4)>$style", shutil.copytree(recogniser, "<svg onload=alert(5)>")
    assert list_corpus("corpus.csv", "--raw-text", "--keep-doubtful", dest=data) == 0
    review(model, data, "--against", recogniser)
    page = tabs(bypass_csp=True)  # so that the page's own care is tested, and not only its policy

    page.get_by_label("Order", exact=True).select_option("row")
    expect(page.locator("#label")).to_have_text(MARKUP)
    expect(page.locator("#about")).to_contain_text(f"0{MARKUP}0{name}")
    expect(page.locator("#heard-title")).to_have_text(f"{model} hears")
    assert page.title() == f"Review: {data} · train"
    page.locator("#correct").click()
    page.locator("#correction").fill(f"{MARKUP} more")
    assert json.loads(Path(save(page)).read_text("utf-8"))["now"] == f"{MARKUP} more"

    page.locator("#show-overview").click()
    page.get_by_role("button", name=f"1{MARKUP}").click()
    expect(page.locator("#list .line")).to_have_text(["مرحبا بكم"])
    expect(page.locator("#label")).to_have_css("direction", "rtl")
    expect(page.locator("#label-title")).to_have_css("text-align", "right")
    expect(page.locator("#next")).to_be_disabled()
    page.get_by_label("Speaker").select_option("")
    page.locator("#search").fill("世界")
    expect(page.locator("#label .word")).to_have_text(list("你好世界"))
    assert page.locator("img, [onclick], [onload], [onerror]").count() == 0

    def marked(text, other):
        words = page.evaluate("([x, y]) => compare(x, y)", [text, other])
        return [(x["text"], "".join(part for part, same in x["parts"] if not same)) for x in words if x["differs"]]

    assert marked("the káte sat down", "THE kate down") == [("káte", "á"), ("sat", "")]
    assert marked("the sat káte down", "THE kate down") == [("sat", ""), ("káte", "á")]
    assert marked("你好世界", "你号世界") == [("好", "")] and marked("مرحبا بكم", "مرحبو بكم") == [("مرحبا", "")]
    stretches = page.evaluate("compare('ax cd', 'ab cd', [50, 10, 0, 90, 10], 3, true).map((x) => [x.from, x.to])")
    assert stretches == [pytest.approx([0.38, 0.9]), pytest.approx([1.38, 1.9])]


def test_a_browser_that_stores_nothing_says_so_and_still_saves(recogniser, tabs):
    list_corpus(write_source(texts=TEXTS[:2]))
    review(recogniser)
    page = tabs(script="Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError'); }")
    expect(page.get_by_role("alert")).to_contain_text("not keeping your work")
    page.get_by_role("button", name="Drop", exact=True).click()
    assert json.loads(Path(save(page)).read_text())["action"] == "drop"
