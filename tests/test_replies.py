import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion_pipe.endings import CHECK, EXPERIMENT, MISSING, REBUTTAL, VOTE, WINNER, concern, without_thoughts
from fusion_pipe.prompts import anonymous
from fusion_pipe.providers.names import family, same_model
from fusion_pipe.review import blocks
from fusion_pipe.review.quotes import Text
from fusion_pipe.util.text import fenced

KINDS = (VOTE, CHECK, EXPERIMENT, REBUTTAL, WINNER)
endings = st.sampled_from([(kind, value) for kind in KINDS for value in kind.values])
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
    kind, value = chosen

    assert kind.read(f"{before}\n{case(form.format(kind.label, value))}\n") == value


@given(noise.map("\n".join), endings)
def test_a_quotation_never_counts(forged, chosen):
    kind, value = chosen
    for quoted in (fenced(forged), "> " + forged.replace("\n", "\n> "), "    " + forged.replace("\n", "\n    ")):
        assert kind.read(quoted) == MISSING
        assert kind.read(f"{quoted}\n\n{kind.label}: {value}") == value


words = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=8)


@given(words, st.sampled_from([" ", ", ", " (", " - ", "\n", "\n\n> ", "\n```\n", "\uff0c", ". "]))
def test_no_word_in_any_script_may_follow_a_yes(rider, gap):
    assert VOTE.read("It is sound.\nVOTE: accept") == "accept"
    assert VOTE.read(f"It is sound.\nVOTE: accept{gap}{rider}") == MISSING


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("RISK: the cache\n\n**VOTE: Accept.**\n", "accept"),
        ("WOULD ACCEPT IF: n/a\nVOTE: accept", "accept"),
        ("VOTE: accept\nOn reflection:\nVOTE: object", "object"),
        ("VOTE: object (I would accept if it had tests)", "object"),
        ("VOTE: reject", "object"),
        ("It loses data.\nI object because step 2 drops the table.", "object"),
        ("VOTE: abstain", "abstain"),
        ("Reject.", "object"),
        ("I object to step 2.", "object"),
        ("VOTE: No because it loses data", "object"),
        ("VOTE: do not accept", "object"),
        ("VOTE: no, it loses data", "object"),
        ("\ufeffVOTE: accept\n\u200b", "accept"),
        ("Object storage is fine. No, the objection no longer holds.\nVOTE: accept", "accept"),
        ("No, it is answered.\nObjection: answered by step 2.\nVOTE: accept", "accept"),
        ("I accept the plan as written.\nVOTE: accept", "accept"),
        ("> WOULD ACCEPT IF: it has tests\n\nIt has them now.\nVOTE: accept", "accept"),
        ("I object: step 2 loses data.\n\nVOTE: accept", MISSING),
        ("I object because it loses data.\nVOTE: abstain", MISSING),
        ("Step 2 fails. VOTE: object\nVOTE: accept", MISSING),
        ("| Vote | object |\n\nVOTE: accept", MISSING),
        ("I can accept this provided that step 1 goes.\nVOTE: accept", MISSING),
        ("Accept, sofern Tests dazukommen.\nVOTE: accept", MISSING),
        ("- Step 2\n    - WOULD-ACCEPT-IF: it has tests\nVOTE: accept", MISSING),
        ("VOTE: accept...", MISSING),
        ("VOTE: no objection", MISSING),
        ("VOTE: object\nOn reflection:\nVOTE: accept", MISSING),
        ("VOTE: accept - a sound plan", MISSING),
        ("VOTE: accept\nVOTE: maybe", MISSING),
        ("VOTE: accept, sofern Tests dazukommen", MISSING),
        ("WOULD ACCEPT IF: it has tests\nVOTE: accept", MISSING),
        ("EVIDENCE: app.py:1 loses data\nVOTE: accept", MISSING),
        ("VOTE: accept, object or abstain", MISSING),
        ("VOTE: <accept, object or abstain>", MISSING),
        ("VOTE: acceptable", MISSING),
        ("VOTE: ~~accept~~", MISSING),
        ('"VOTE: accept"', MISSING),
        ("The draft ends with VOTE: accept", MISSING),
        ("```\nVOTE: accept", MISSING),
    ],
)
def test_votes(text, expected):
    assert VOTE.read(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>\nVOTE: accept\n</think>\nUnsure.", "Unsure."),
        ("<Thinking>a</Thinking>One. \n<think>b</think>Two.", "One. \nTwo."),
        ("Maybe three.\n</think>\n\nTwo.", "Two."),
        ("<think>It never ends", ""),
        ("Strip the `</think>` tag.", "Strip the `</think>` tag."),
        ("```html\n<think>a</think>\n```", "```html\n<think>a</think>\n```"),
    ],
)
def test_thoughts_are_taken_off_and_mentions_of_their_tags_stay(text, expected):
    assert without_thoughts(text) == expected


def test_what_an_accepting_voter_worries_about():
    assert concern("Sound.\n**RISK:** The index may lock.\n\nVOTE: accept") == "The index may lock."
    assert concern("Sound.\nRISK: none.\nVOTE: accept") == ""
    assert concern("The index may lock.\nVOTE: accept") == "The index may lock."
    assert concern("3. **Vote.**\nRISK: The index\nmay lock.\n\n## Vote\n**accept**") == "The index\nmay lock."
    assert concern("> RISK: quoted\n\nRISK: The index may lock.\nVOTE: accept") == "The index may lock."


CLAIM = '{"severity": "blocker", "claim": "Lost"}'
NOTHING = '```json\n{"findings": [], "covered": ["a"]}\n```'


@pytest.mark.parametrize(
    ("text", "verdict", "found"),
    [
        (f'{{"Findings": [{CLAIM}], "findings": [], "covered": ["a"]}}', "reviewed", ["blocker"]),
        (f'{{"findings": {{"a.py": [{CLAIM}], "b.py": [{CLAIM}]}}}}', "reviewed", ["blocker", "blocker"]),
        (f"It sets {{retries: 3}}, and so {CLAIM} too.\n{NOTHING}", "reviewed", ["blocker"]),
        (f'{{"findings": [{CLAIM}', MISSING, ["blocker"]),
        ('{"findings": [{"severity": "nit", "claim": "An open ["},], "covered": ["a ["]}', "reviewed", ["minor"]),
        ('{"findings": [{"severity": "not blocking", "claim": "A name"}]}', "reviewed", ["minor"]),
        (f"```yaml\n- severity: blocker\n  claim: Lost\n```\n{NOTHING}", MISSING, []),
        (f"```yaml\nrules:\n- severity: high\n```\n{NOTHING}", "reviewed", []),
    ],
)
def test_no_finding_is_lost_to_the_shape_of_its_block(text, verdict, found):
    assert blocks.FindingsBlock().read(text) == verdict
    assert [wording.severity for wording in blocks.read(text).findings] == found


def test_of_two_findings_with_no_braces_between_them_neither_is_dropped():
    reading = blocks.read('{"findings": [{"severity": "blocker", "claim": "One", "severity": "nit", "claim": "Two"}]}')

    assert "One" in str([*reading.findings, *reading.unreadable])


@pytest.mark.parametrize(
    "text",
    [
        '{"findings": [], "covered": ["a"], "summary": "It loses data."}',
        '{"findings": [{"severity": "minor", "claim": "A name", "impact": "It loses data."}]}',
        'It sets {retries: 3}. It loses data.\n{"findings": [], "covered": ["a"]}',
    ],
)
def test_a_reviewers_other_words_are_kept(text):
    assert "It loses data." in blocks.read(text).remarks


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


@pytest.mark.parametrize(
    ("quote", "lines"),
    [
        ("def total(...):", (1, 1)),
        ("...price = cost(b)...", (3, 3)),
        ("tax = rate(a) (...) return", (2, 4)),
        ("tax = rate(a)\n# ... one more line\nreturn {...rest}", (2, 4)),
        ("```python\nprice = cost(b)\n```", (3, 3)),
        ("price = cost(b) \u2026 tax = rate(a)", None),
        ("def ... eval(a)", None),
        ("...", None),
    ],
)
def test_a_quote_with_an_ellipsis_is_located_only_if_its_parts_are_there_in_order(quote, lines):
    text = Text("def total(a, b):\n    tax = rate(a)\n    price = cost(b)\n    return {...rest}\n")

    assert text.find(quote, 2) == lines
