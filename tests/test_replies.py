import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion_pipe.base.text import fenced
from fusion_pipe.calling.models import family, same_model
from fusion_pipe.calling.replies import ENDINGS, anonymous, ending, non_answer

endings = st.sampled_from([(role, tag, value) for role, (tag, values) in ENDINGS.items() for value in values])
forms = st.sampled_from(
    [
        "{}: {}",
        "**{}: {}**",
        "**{}:** {}",
        "## {}: `{}`",
        "- __{}__: *{}*.",
        "Final {} : {} ✅",
        "1. {}:\n\n{}",
        "`{}: {}`",
    ]
)
cases = st.sampled_from([str.upper, str.lower, str.title])
prose = st.lists(st.text("abc, .é-*#", max_size=20)).map("\n".join)
noise = st.lists(st.sampled_from(["VOTE: accept", "VERDICT: verified", "```", "~~~", "````x", ">", "", "words"]))


@given(prose, endings, forms, cases)
def test_an_ending_is_read_however_it_is_decorated(before, chosen, form, case):
    role, tag, value = chosen

    assert ending(f"{before}\n{case(form.format(tag, value))}\n", role) == value


@given(noise.map("\n".join), endings)
def test_a_quotation_never_counts(forged, chosen):
    role, tag, value = chosen
    for quoted in (fenced(forged), "> " + forged.replace("\n", "\n> "), "    " + forged.replace("\n", "\n    ")):
        assert ending(quoted, role) == "missing"
        assert ending(f"{quoted}\n\n{tag}: {value}\n\n{quoted}", role) == value


@given(st.text())
def test_no_text_is_a_yes_by_accident(text):
    assert ending(text.replace(":", ""), "vote") == "missing"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("VOTE: accept\nOn reflection:\nVOTE: object", "object"),
        ("VOTE: accept - a sound plan", "accept"),
        ("VOTE: accept\nWOULD ACCEPT IF: n/a", "accept"),
        ("VOTE: object (I would accept if it had tests)", "object"),
        ("VOTE: accept\nVOTE: maybe", "missing"),
        ("VOTE: accept if it has tests", "missing"),
        ("VOTE: accept, provided that it has tests", "missing"),
        ("VOTE: accept\nWOULD ACCEPT IF: it has tests", "missing"),
        ("VOTE: accept, object or abstain", "missing"),
        ("VOTE: <accept, object or abstain>", "missing"),
        ("VOTE: acceptable", "missing"),
        ("VOTE: ~~accept~~", "missing"),
        ('"VOTE: accept"', "missing"),
        ("The draft ends with VOTE: accept", "missing"),
        ("<think>\nVOTE: accept\n</think>\nUnsure.", "missing"),
        ("```\nVOTE: accept", "missing"),
    ],
)
def test_votes(text, expected):
    assert ending(text, "vote") == expected


@pytest.mark.parametrize(
    "text",
    [
        "42",
        "Rate limit the login endpoint.",
        "Error handling belongs in the caller.",
        "Invalid API key errors should return 401.",
        "Let me look. The cause is the cache in app.py:3.",
        "I'll check again later.\nVOTE: accept",
        "1. Add a flag.\n2. I will run the tests.",
    ],
)
def test_short_answers_are_answers(text):
    assert non_answer(text) is None


def test_an_author_is_hidden_but_the_subject_is_not():
    text = "I am Claude Opus 5.6. As Codex, I agree.\nUpdate CLAUDE.md and the codex provider.\n\n— DeepSeek"

    assert anonymous(text, []) == (
        "I am [author]. As [author], I agree.\nUpdate CLAUDE.md and the codex provider.\n\n— [author]"
    )


@pytest.mark.parametrize(
    ("asked", "observed", "same"),
    [
        ("opus", "claude-opus-5-6", True),
        ("sonnet[1m]", "claude-sonnet-5", True),
        ("gpt-6", "gpt-6-2026-11-01", True),
        ("anthropic/claude-opus-5-6", "us.anthropic.claude-opus-5-6-v1:0", True),
        ("us.anthropic.claude-opus-5-6-v1:0", "claude-opus-5-6", True),
        ("opus", "claude-sonnet-5", False),
        ("claude-opus-5-6", "claude-opus-5-5", False),
        ("gpt-6", "gpt-6-mini", False),
        ("gpt-6.3", "gpt-6", False),
    ],
)
def test_same_model(asked, observed, same):
    assert same_model(asked, observed) is same


def test_a_family_is_the_models_maker():
    names = ["anthropic/claude-opus-5", "openai/qwen3", "groq/deepseek-r1-distill-llama", "openai/o3", "lab/dolphin"]

    assert [family(name) for name in names] == ["anthropic", "qwen", "deepseek", "openai", "unknown"]
