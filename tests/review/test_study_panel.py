"""End-to-end tests of the panel of markings and exclusions."""

from selenium.webdriver.support.select import Select

from daft_jax.results.markings import Markings
from daft_jax.review.server import serve
from input_pipeline.annotations.textgrid import Interval
from tests.helpers import wait_until
from tests.review.test_page import browser, open_page  # noqa: F401


def test_panel_excludes_token_of_queue_tier_and_settles_and_removes_override(open_page, results):  # noqa: F811
    talk, walk = results.record.recordings
    markings = Markings(results)
    markings.mark(walk, "bite_plane", [(100, 100), (160, 115)], level="recording")
    markings.mark(talk, "bite_plane", [(100, 100), (160, 100)], level="table")
    talk.tiers = {"words": [Interval(0, 0.4, "aa")], **talk.tiers}
    markings.exclude(talk, "words", talk.tiers["words"][0], "split")
    talk.tiers["words"] = [Interval(0, 0.2, "x"), Interval(0.2, 0.4, "y")]
    results.save_record()

    def list_exclusions():
        exclusions = Markings(results).content.exclusions
        return [(exclusion.tier, *exclusion.interval) for exclusion in exclusions]

    with serve(results.table) as url:
        page = open_page(url)
        page.click_element("#study summary")
        page.wait_for_text(
            "walk has its own bite plane, which overrides the table's", "#study-notices"
        )
        page.click_element("#study-notices button")
        wait_until(lambda: "overrides" not in page.find_element("#study-notices").text)
        assert Markings(results).find_marking(walk, "bite_plane").level == "table"

        page.wait_for_text("Exclude 'x' at 0.000 s", "#study-notices")
        page.click_element("#study-notices button")
        wait_until(lambda: list_exclusions() == [("words", 0, 0.2, "x")])

        Select(page.find_element("#queue-type")).select_by_value("label")
        Select(page.find_element("#queue-label")).select_by_visible_text("phones: a")
        page.click_command("showNextQueueItem")
        page.wait_for_text("Frame 2")
        page.find_element("#reason").send_keys("a cough")
        page.click_element("#exclude")
        wait_until(lambda: list_exclusions()[1:] == [("phones", 0, 0.09, "a")])
