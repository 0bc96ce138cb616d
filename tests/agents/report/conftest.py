"""Reports are opened in Chromium, alone and offline."""

import contextlib
import functools
import io
import shutil
from pathlib import Path

import pytest

import morl_agents as ma
from morl_agents.cli import main
from morl_agents.runs import answer_book

# Each of these would push something out of view, or be too small to read.
LAYOUT_FAULTS = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const box = (node) => node.getBoundingClientRect();
  const outside = (node, frame) =>
    box(node).left < box(frame).left - 1 || box(node).right > box(frame).right + 1;
  return [
    ...(document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : []),
    ...all(".finder td").filter((cell) => outside(cell, cell.closest(".scroll"))),
    ...all(".chart text").filter((text) => outside(text, text.closest("svg"))),
    ...all(".chart text").filter((text) => Math.min(box(text).height, box(text).width * 2) < 11),
    ...all(".wide, .scroll").filter((frame) => frame.scrollWidth > frame.clientWidth + 1),
    ...all(".weight input").filter((field) => field.scrollWidth > field.clientWidth + 2),
    ...all(".weight :is(input, select), .stepper button").filter((c) => box(c).height < 44),
    // Figures have 180 pixels an inch, and 9 point text.
    ...all("figure img").filter((image) => !(22.5 * image.width / image.naturalWidth >= 8.5)),
  ].map((fault) => fault.ariaLabel ?? fault.alt ?? fault.textContent?.slice(0, 80) ?? fault);
}"""
STATES = """rows => rows.map(({ cells: [state, action] }) => [
  state.querySelector("span").textContent,
  [...action.children].map((line) =>
    ["span", ".steps", ".tied"].map((part) => line.querySelector(part)?.textContent ?? "")),
])"""


class Reader:
    """What someone does on a page, and sees there."""

    def __init__(self, page):
        self.page = page

    def text(self, selector="main"):
        return " ".join(self.page.locator(selector).first.inner_text().split())

    def rows(self, selector):
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
        found = self.page.eval_on_selector_all(f"{selector} tbody tr", cells)
        return [[" ".join(cell.split()) for cell in row] for row in found]

    def type(self, *weights):
        for box, weight in zip(self.page.get_by_role("textbox").all(), weights, strict=True):
            box.fill(str(weight))

    def weights(self):
        return [float(box.input_value()) for box in self.page.get_by_role("textbox").all()]

    def returns(self):
        rows = self.rows(".returns")
        return [self.number(value) for name, value in rows if not name.startswith("Value ")]

    def states(self):
        """Each state's label, and for each stretch of steps its action, its steps and its ties."""
        return self.page.eval_on_selector_all(".policy tbody tr", STATES)

    def policy(self):
        return int(self.text(".chosen").split()[1])

    def faults_on_a_phone(self):
        self.page.set_viewport_size({"width": 390, "height": 700})
        self.page.reload()
        return self.page.evaluate(LAYOUT_FAULTS)

    @staticmethod
    def number(text):
        return float(text.split()[0].replace("−", "-").replace(",", ""))


@pytest.fixture(scope="package", autouse=True)
def few_answers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(answer_book, "_MOST_ADVICE", 5)
        patch.setattr(answer_book, "_MOST_ANSWERS", 40)
        yield


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="package")
def tab_in(browser):
    """One tab for each language."""
    return functools.cache(lambda locale: browser.new_page(offline=True, locale=locale))


@pytest.fixture
def show(tab_in, tmp_path):
    """Opens a copy of a folder's report. It may ask for nothing and raise nothing."""
    trouble, tabs = [], set()
    allowed = ("data:", tmp_path.as_uri())
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "request": lambda sent: sent.url.startswith(allowed) or trouble.append(sent.url),
    }

    def show(folder, locale="en-GB"):
        alone, tab = tmp_path / f"{folder.name}.html", tab_in(locale)
        if tab not in tabs:
            tabs.add(tab)
            for event, listener in listeners.items():
                tab.on(event, listener)
        shutil.copy(folder / "report.html", alone)
        tab.set_viewport_size({"width": 1200, "height": 800})
        tab.goto(alone.as_uri())
        return Reader(tab)

    yield show
    for tab in tabs:
        for event, listener in listeners.items():
            tab.remove_listener(event, listener)
    assert not trouble


@pytest.fixture(scope="package")
def morl():
    """Runs a command, and returns what it printed."""

    def morl(*words):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main(list(map(str, words))) == 0
        return printed.getvalue()

    return morl


@pytest.fixture(scope="package")
def reported(morl, tmp_path_factory):
    """Runs a command with a new --out, writes the report there, and returns the folder."""

    def reported(command, source, options=""):
        folder = tmp_path_factory.mktemp(command)
        morl(command, source, *options.split(), "--out", folder)
        ma.write_report(folder)
        return folder

    return reported


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    """A folder with a user's module of small environments and agents."""
    folder = tmp_path_factory.mktemp("lab")
    shutil.copy(Path(__file__).parents[1] / "studies" / "lab.py", folder)
    return folder


@pytest.fixture(scope="package")
def customers(reported):
    options = "--columns episode=customer,step=month,terminal=churned --state plan,hours"
    options += " --bands hours=10,40 --minimize cost --gamma 0.97"
    return reported("fit", Path(__file__).parents[3] / "examples" / "customers.csv", options)
