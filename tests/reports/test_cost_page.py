"""What `costs --output FILE.html` says."""

import pipeline
from pipeline.units import dollars
from tests.harness import texts
from tests.reports.pages import costs


def test_the_bill_is_split_by_provider_and_tag_and_reuse_is_not_a_saving(project, sim):
    project.rows(texts(30)).run()
    untagged = sim.bill.cost_usd
    project.use("openrouter").set(cost_tags={"team": "support"}).rows(texts(70)).run()
    project.run()
    total, tagged = dollars(sim.bill.cost_usd), dollars(sim.bill.cost_usd - untagged)
    text = costs(project, "--by", "run").text
    assert f"Cost {total}" in text and f"Total {total} 100 100 {sim.bill.input_tokens:,}" in text
    assert f"Cost by provider openrouter {tagged} typesafe {dollars(untagged)}" in text
    assert f"Cost by tag team support {tagged} untagged {dollars(untagged)}" in text
    assert "Saved" not in text


def test_the_month_is_projected_against_its_cap(project, sim):
    project.set(budget={"month_usd": 5}).rows(texts(30)).run()
    text, projected = costs(project).text, dollars(pipeline.costs(by="job").projected_month_usd[0])
    assert (
        f"This month {dollars(sim.bill.cost_usd)} of $5.00 used" in text
        and f"Projected {projected} by the month's end, within" in text
    )


def test_an_unknown_cost_is_never_zero(project, sim):
    sim.configure(script=lambda _: {"edit": lambda reply: reply.pop("usage") and None})
    project.set(name="unbilled").rows(texts(5)).run()
    page = costs(project)
    assert "Cost Unknown" in page.text and "Input tokens Unknown" in page.text and "$0.00 " not in page.text
    assert not any("$" in label for chart in page.charts for label in chart)

    sim.configure(script=None)
    sim.reset()
    project.set(name="billed").rows(texts(5, start=5)).run()
    text, known = costs(project).text, dollars(sim.bill.cost_usd)
    assert f"Cost At least {known}" in text and f"billed {known} unbilled unknown" in text
    assert "A dotted column has calls whose cost is unknown" in text


def test_a_page_of_no_costs_says_so(project):
    project.rows(texts(1)).run()
    assert "Nothing was spent" in costs(project, "--until", "2001-01").text
