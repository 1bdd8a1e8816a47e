"""The web page, in Debian's Chromium."""

import shutil

import mlflow
import pdfs
import pictures
import programs
import pytest
from playwright.sync_api import expect, sync_playwright
from uploads import tags, upload

import ownmark
from ownmark.datasets.synthetic import minutes

HOSTILE = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    programs.need("chromium")
    flags = [*programs.QUIET_BROWSER, "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as driver:
        path, arguments = shutil.which("chromium"), [f"--{each}" for each in flags]
        yield driver.chromium.launch(executable_path=path, args=arguments)


@pytest.fixture
def page(browser, served):
    """It may raise nothing, show no dialog, and ask nothing of another host."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    own = (served.url, f"blob:{served.url}", "data:", "about:")
    page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
    yield page
    page.close()
    assert not faults


def visit(page, served, section):
    page.goto(f"{served.url}/ownmark/#token={served.token}")
    page.get_by_role("link", name=section, exact=True).click()


def downloaded(page, button, path):
    with page.expect_download() as download:
        page.get_by_role("button", name=button, exact=True).first.click()
    download.value.save_as(path)
    return path


def test_mark_download_leak_verify_and_hand_over_evidence(page, served, tmp_path):
    (tmp_path / "deal.txt").write_text(minutes(11, 3))
    visit(page, served, "Mark")
    assert served.token not in page.url
    page.locator("#mark input[type=file]").set_input_files(tmp_path / "deal.txt")
    page.get_by_label("Recipients").fill(f"{HOSTILE}\n\n  Okafor, Ada \n")
    page.get_by_role("button", name="Make copies").click()
    expect(page.get_by_role("heading", name="2 copies made.")).to_be_visible()
    copy = downloaded(page, "Download", tmp_path / "copy.pdf")

    page.get_by_role("link", name="Verify").click()
    leak = pictures.save(tmp_path / f"{HOSTILE}.png", pdfs.drawn(copy)[100:300])
    page.locator("#verify input[type=file]").set_input_files(leak)
    expect(page.locator("#verify h2")).to_contain_text(f"issued to {HOSTILE}.")
    report = page.frame_locator("#verify iframe")
    expect(report.get_by_role("img", name="Each glyph, coloured")).to_be_visible()
    assert report.get_by_alt_text("The suspect").evaluate("picture => picture.naturalWidth") > 100
    page.get_by_role("button", name="Make evidence").click()
    expect(page.get_by_text("weakens no other copy")).to_be_visible()
    assert ownmark.audit(downloaded(page, "Download evidence", tmp_path / "case.zip")).valid

    page.get_by_role("link", name="Copies").click()
    page.get_by_label("Search copies").fill("okafor")
    expect(page.locator("#copies tbody tr")).to_have_count(1)
    page.get_by_role("link", name="Findings", exact=True).click()
    page.get_by_label("Search findings").fill("onerror")
    expect(page.locator("#findings tbody tr")).to_have_count(2)
    page.get_by_role("link", name=leak.name).first.click()
    expect(page.locator("#finding h2")).to_contain_text(HOSTILE)
    assert "/#/experiments/" in page.locator("#finding a.button").get_attribute("href")
    assert page.locator("main img").count() == 0


def test_by_keyboard_alone(page, served):
    # Playwright does not wait for the browser to take up a listener, so a key could outrun it.
    page.on("filechooser", lambda chooser: chooser.set_files(served.home.with_name("ann.pdf")))
    page.goto(f"{served.url}/ownmark/")
    expect(page.get_by_role("heading", name="Sign in")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.type("guess\n")
    expect(page.get_by_role("alert")).to_contain_text("not this server's token")
    page.keyboard.press("Control+a")
    page.keyboard.type(f"{served.token}\n")
    expect(page.get_by_role("heading", name="Whose copy is this?")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#verify input[type=file]")).to_be_focused()
    page.keyboard.press("Space")
    expect(page.locator("#verify h2")).to_contain_text("issued to ann")


def test_a_dropped_file_that_is_bad_says_why(page, served):
    visit(page, served, "Verify")
    page.evaluate("""() => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["PK\\3\\4"], "board.docx"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }""")
    expect(page.locator("#verify h2")).to_contain_text("Export it to PDF first")


def test_gate_states_and_every_section_at_phone_width(page, served, lab):
    client = mlflow.MlflowClient(served.url, served.url)
    version = upload(client, "resurfaced", lab.a.output)
    programs.until(lambda: "ownmark.attestation" in tags(client, version))
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, served, "Models")
    row = page.locator("#models tr", has_text="resurfaced")
    expect(row).to_contain_text("issued to clinic-a")
    row.get_by_role("button", name="Check now").click()
    expect(row.get_by_role("button")).to_be_enabled()
    expect(row.locator(".badge")).to_have_text("Refused")
    for section in ("Models", "Verify", "Mark", "Copies", "Findings"):
        page.get_by_role("link", name=section, exact=True).click()
        expect(page.locator(f"#{section.lower()} .card")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def drop(page, *names):
    page.evaluate(
        """(names) => {
        const dataTransfer = new DataTransfer();
        for (const name of names) dataTransfer.items.add(new File(["words"], name));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }""",
        names,
    )


def test_what_is_dropped_and_not_taken_is_refused_aloud(page, served):
    posted = []
    page.on("request", lambda asked: asked.method == "POST" and posted.append(asked.url))
    for section, names, why in (
        ("Verify", ("a.txt", "b.txt", "c.txt"), "3 files, and nothing was taken"),
        ("Mark", ("a.txt", "b.txt"), "2 files, and nothing was taken"),
        ("Verify", (), "not a file"),
        ("Copies", ("a.txt",), "Files go on Verify or on Mark"),
    ):
        visit(page, served, section)
        expect(page.locator(f"#{section.lower()}")).to_be_visible()
        drop(page, *names)
        expect(page.locator("#refusal")).to_contain_text(why)
    assert not posted and page.locator("#mark input[type=file]").input_value() == ""


def test_a_message_goes_whole_and_only_into_the_copies_it_was_typed_for(page, served, tmp_path):
    visit(page, served, "Mark")
    photo = pictures.save(tmp_path / "proof.png", pictures.photo(5))
    page.locator("#mark input[type=file]").set_input_files(photo)
    panel, message = page.get_by_text("A password, or a message"), page.get_by_label("Words for")

    def mark(client):
        page.get_by_label("Recipients").fill(client)
        page.get_by_role("button", name="Make copies").click()

    panel.click()
    message.focus()
    page.keyboard.insert_text("Licensed to Acme until May 2031")
    mark("acme")
    expect(page.locator("#mark h2")).to_contain_text("the most is 20")
    panel.click()
    expect(message).to_be_visible()
    message.fill("for acme only")
    for client, carried in (("acme", "for acme only"), ("bolt", None)):
        mark(client)
        expect(page.locator("#mark tbody")).to_contain_text(client)
        copy = downloaded(page, "Download", tmp_path / f"{client}.png")
        assert served.job("verify", copy)["results"][0]["message"] == carried

    page.get_by_role("link", name="Verify").click()
    page.locator("#verify input[type=file]").set_input_files(copy)
    expect(page.locator("#verify tbody tr")).to_contain_text(["bolt"])
    expect(page.locator("#verify tbody")).to_contain_text("proof.png")
    expect(
        page.frame_locator("#verify iframe").get_by_role("img", name="The suspect", exact=True)
    ).to_be_visible()


def test_pasted_recipients_are_read_as_a_list_or_refused(page, served, tmp_path):
    (tmp_path / "terms.txt").write_text(minutes(12, 3))
    visit(page, served, "Mark")
    page.locator("#mark input[type=file]").set_input_files(tmp_path / "terms.txt")
    for pasted, outcome in (
        ("Jo Li\nAl Ng\nJo  Li", "Jo Li is listed twice"),
        ("Name\nJo Li\nAl Ng\nEd Wu", "Not taken as recipients: Name."),
        ("client", "1 copy made."),
        ("Jo Li\tOslo\nAl Ng\tLima", "Give only the names"),
        ("Jo Li <jo@a.test>; Al Ng <al@b.test>", "2 copies made."),
    ):
        page.get_by_label("Recipients").fill(pasted)
        page.get_by_role("button", name="Make copies").click()
        expect(page.locator("#mark .verdict")).to_contain_text(outcome)
