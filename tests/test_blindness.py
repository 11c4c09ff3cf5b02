import re
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from fusion_pipe.crosschecks import pair
from fusion_pipe.model import Participant

SIGNED = "answer(f'I am {name}. Marker-{name.upper()} in {os.getcwd()}/app.py:1\\n\\n-- Claude Opus')"


def test_cross_hides_authors_and_gives_nobody_its_own_draft(world):
    for name in ("ann", "amy", "bob", "cat"):
        world.script(name, f"{SIGNED} if role == 'draft' else answer()")
    run = world.fan("ann", "amy", "bob", "cat")
    world.pipe("cross", "--seed", "7")

    read = {call["name"]: re.findall(r"Marker-(\w+) in app.py:1", call["prompt"]) for call in world.calls("cross")}
    pairs = {checker: marker.lower() for checker, [marker] in read.items()}
    assert sorted(pairs) == sorted(pairs.values()) == ["amy", "ann", "bob", "cat"]
    assert {pairs["ann"], pairs["amy"]} == {"bob", "cat"}
    assert {path.name for path in (run / "cross").iterdir()} == {f"{a}-on-{b}.md" for a, b in pairs.items()}
    assert not any(re.search(r"\b(ann|amy|bob|cat|Claude)\b", call["prompt"]) for call in world.calls("cross"))
    assert world.status()["rounds"]["cross"]["seed"] == 7


def test_cross_all_buys_only_the_missing_pairs(world):
    run = world.fan("ann", "bob", "cat")
    world.pipe("cross")
    world.pipe("cross")
    assert len(world.calls("cross")) == 3
    world.pipe("cross", "--all")

    assert len(world.calls("cross")) == len(list((run / "cross").iterdir())) == 6


def test_a_late_draft_joins_the_cross_check(world):
    world.script("cat", "sys.exit(1)")
    world.fan("ann", "bob", "cat", code=1)
    world.pipe("cross")
    world.script("cat")
    world.pipe("fan")
    world.pipe("cross")

    assert len(world.calls("cross")) == 4
    assert world.status()["coverage"]["degraded"] is False


def test_a_blind_aggregate_names_nobody(world):
    for name in ("ann", "bob"):
        world.script(name, f"{SIGNED} if role == 'draft' else answer()")
    world.script("cat", "sys.exit(1)")
    run = world.fan("ann", "bob", "cat", code=1)
    world.pipe("cross")
    world.vote(code=1)
    world.pipe("collect", "--blind")

    text = (run / "aggregate.md").read_text()
    assert "Marker-ANN" in text
    assert "1 did not answer" in text
    assert "### Participant" not in text.partition("## vote")[2]
    assert not re.search(r"\b(ann|bob|cat|acme|Claude)\b", text)


@given(st.lists(st.sampled_from("abcd"), min_size=2, max_size=12), st.integers())
def test_pairing_crosses_families_wherever_it_can(kinds, seed):
    members = [Participant(f"p{number}", "command", kind) for number, kind in enumerate(kinds)]
    pairs = pair(members, seed)

    assert pairs == pair(members[::-1], seed)
    assert Counter(a for a, _ in pairs) == Counter(b for _, b in pairs) == Counter(members)
    assert all(a != b for a, b in pairs)
    unavoidable = max(0, 2 * max(Counter(kinds).values()) - len(kinds))
    assert sum(a.family == b.family for a, b in pairs) == unavoidable
