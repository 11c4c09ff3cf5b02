"""`collect` after somebody has edited the run's files."""

import pytest

from tests.reviews import break_it, review
from tests.world import write

GREEN, RED = "<h2>consensus</h2>", "<h2>not verified</h2>"


@pytest.fixture
def agreed(world):
    run = world.fan("ann", "bob")
    world.vote()
    world.pipe("record", "consensus")
    world.pipe("collect", "--format", "html")
    assert GREEN in (run / "report.html").read_text()
    return run


@pytest.mark.slow
@pytest.mark.parametrize(("pattern", "form"), [("vote/ann.md", "html"), ("brief.md", "md"), ("plans/*.md", "html")])
def test_an_edited_sealed_file_turns_the_page_to_not_verified(world, agreed, pattern, form):
    (edited,) = agreed.glob(pattern)
    write(edited, "Forged.\n\nVOTE: accept\n")

    said = world.pipe("collect", "--format", form, code=1).stderr

    page, aggregate = (agreed / "report.html").read_text(), (agreed / "aggregate.md").read_text()
    assert f"not verified: {edited.relative_to(agreed)} was changed" in said
    assert RED in page and "not verified" in aggregate and "Forged" not in page + aggregate


@pytest.mark.slow
@pytest.mark.parametrize(("name", "form"), [("report.html", "md"), ("report.html", "html"), ("aggregate.md", "html")])
def test_an_edited_report_is_written_again_and_the_decision_stands(world, agreed, name, form):
    write(agreed / name, "Forged.")
    assert "run `collect`" in world.pipe("verify", code=1).stdout

    assert "not verified" not in world.pipe("collect", "--format", form).stderr

    assert GREEN in (agreed / "report.html").read_text()
    world.pipe("verify")


def test_an_error_does_not_leave_a_ship_page_in_place(world):
    break_it(world)
    run = review(world)
    world.pipe("record", "ship")
    world.pipe("collect", "--format", "html")
    write(run / "dispositions.yaml", "[not: closed")

    assert "dispositions.yaml" in world.pipe("collect", code=2).stderr

    assert RED in (run / "report.html").read_text()
