"""The report as Chromium renders it."""

import pytest

from tautnet.common.text import escape_control_characters

VIEWPORT_HEIGHT = 700
# Returns the text of every label in a figure that is clipped, too small to read, or overlaps another.
FIND_ILLEGIBLE_LABELS = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
    const frame = svg.getBoundingClientRect();
    const scale = frame.width / svg.viewBox.baseVal.width;
    const labels = [...svg.querySelectorAll("text")].map(element => ({element, box: element.getBoundingClientRect()}));
    const getOverlapX = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left);
    const getOverlapY = (a, b) => Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
    const isClipped = ({box}) => getOverlapX(box, frame) < box.width - 2 || getOverlapY(box, frame) < box.height - 2;
    const isTooSmall = ({element}) => parseFloat(getComputedStyle(element).fontSize) * scale < 6;
    const overlapsAnother = label => labels.some(other =>
        other !== label && getOverlapX(label.box, other.box) > 1.5 && getOverlapY(label.box, other.box) > 1.5);
    return labels
        .filter(label => isClipped(label) || isTooSmall(label) || overlapsAnother(label))
        .map(label => label.element.textContent);
})"""


@pytest.fixture
def open_report(browser, get_html, tmp_path):
    page = browser.new_page()
    unexpected_events = []

    def record_network_request(request):
        if not request.url.startswith(("file:", "data:")):
            unexpected_events.append(request.url)

    page.on("request", record_network_request)
    for event_name in ("console", "pageerror", "dialog"):
        page.on(event_name, lambda event: unexpected_events.append(event))

    def open_case(case_name):
        path = tmp_path / "report.html"
        path.write_text(get_html(case_name), "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_case
    page.close()
    assert not unexpected_events, "The page made a network request, ran a script or logged an error."


def test_layout_fits_wide_and_narrow_viewports(open_report, each_case_name):
    page = open_report(each_case_name)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.locator("figure svg").count() >= 3
    for viewport_width, expected_column_count in ((1200, 2), (360, 1)):
        page.set_viewport_size({"width": viewport_width, "height": VIEWPORT_HEIGHT})
        assert page.evaluate("document.documentElement.scrollWidth") == viewport_width
        assert page.evaluate(FIND_ILLEGIBLE_LABELS) == []
        left_offsets = page.locator("figure").evaluate_all("figures => figures.map(figure => figure.offsetLeft)")
        assert len(set(left_offsets)) == expected_column_count
        headline_box = page.locator(".headline").bounding_box()
        assert headline_box["y"] + headline_box["height"] < VIEWPORT_HEIGHT


def test_user_text_is_escaped(open_report, special_strings):
    page = open_report("special_strings")
    assert page.locator("script, img").count() == 0
    assert not any(character in page.content() for character in "\a\x1b\u202e")
    assert page.locator("pre.wrap").text_content() == escape_control_characters(" ".join(special_strings))

    cells = page.locator("td").all_text_contents()
    for text in special_strings:
        assert cells.count(escape_control_characters(text)) == 2  # as a class and as a column

    labels = page.locator("svg text").all_text_contents()
    assert special_strings[2] in labels
    assert any(label.startswith("<script>") for label in labels)
    assert any(label.startswith("价格") for label in labels)


def test_a_collapsed_table_expands_on_click(open_report):
    page = open_report("1000_classes")
    details = page.locator("details", has_text="Recall and precision by class")
    assert not details.locator("tbody tr").last.is_visible()
    details.locator("summary").click()
    assert details.locator("tbody tr").count() == 1_000
    assert page.get_by_role("cell", name="class 999", exact=True).last.is_visible()


def test_element_ids_are_unique(open_report):
    ids = open_report("binary").locator("[id]").evaluate_all("elements => elements.map(element => element.id)")
    assert len(ids) == len(set(ids)) > 0
