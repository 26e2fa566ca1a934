"""The page in a real Chromium. Any console error, policy violation or request to another site fails a test."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from memstore.cli.demo import MadeUpRun

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, serve):
    context, problems = browser.new_context(), []
    context.set_default_timeout(60_000)

    def visit(server, role="operator", group=None):
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: re.search("status of (4|502)", line.text) or problems.append(line.text))
        page.on("request", lambda request: request.url.startswith(server.url) or problems.append(request.url))
        page.goto(f"{server.url}/#token={server.token(role, group)}" if role else server.url)
        return settled(page)

    yield visit
    context.close()
    assert problems == []


@pytest.fixture
def demo(serve, open_store):
    story = MadeUpRun(4000)
    store = open_store(clock=lambda: story.now)
    story.play(store.session("invoices"))
    store.compact(force=True)
    return serve(store)


def settled(page):
    expect(page.locator("main > *").first).to_be_visible()
    expect(page.locator("[aria-busy]")).to_have_count(0)
    return page


def link(page, name):
    return page.get_by_role("link", name=name, exact=isinstance(name, str)).first


def arrive(page, heading):
    expect(page.locator("h1")).to_contain_text(heading)
    settled(page)


def open_view(page, address):
    page.goto(f"{page.url.partition('#')[0]}#/{address}")
    page.evaluate("new Promise(requestAnimationFrame)")  # the address changes before the page hears of it
    return settled(page)


def agree(page, answer):
    """Answer the dialog, and return what it said."""
    dialog = page.get_by_role("dialog")
    said = dialog.inner_text()
    dialog.get_by_role("button", name=answer, exact=True).click()
    expect(dialog).to_have_count(0)
    return said
