"""Every reason that a call can fail for, with its remedy."""

import re

LONGEST_WAIT = 120  # seconds; a limit that lasts longer is a spent quota, and a shorter one is a passing throttle

REMEDIES = {
    "auth": "Log in again, or set a valid API key.",
    "ineligible": "Google no longer serves this login in Gemini CLI. Choose an API key with its /auth, or use `agy`.",
    "quota": "Go on without it, degraded, or repeat the command once the quota has reset.",
    "rate_limit": "Wait a minute, then repeat the command.",
    "server": "The provider is failing. Repeat the command later.",
    "connection": "Check the network and the provider's URL.",
    "unknown_model": "Check the model's name, and that you are logged in to its provider.",
    "model_fallback": "Another model answered. Repeat the command later, or name the model that really answers.",
    "truncated": "The reply was cut off. Repeat the command, or ask for less.",
    "empty": "The reply was blank. Repeat the command.",
    "narration": "The model used a tool, and then gave no answer. Repeat the command.",
    "swallowed_prompt": "The CLI took the prompt for a command of its own. Start the prompt with plain words.",
    "no_ending": "The reply has no clear ending. Read it; repeating the command asks for the ending alone.",
    "wrong_answer": "The participant did not read the file. Check that it can read its working directory.",
    "sandbox": "The sandbox does not work here. On Linux, install bubblewrap and socat and allow user namespaces.",
    "unconfined": "The CLI ignored its restrictions. Install the version in docs/providers.md.",
    "flag_rejected": "The CLI no longer takes a flag that keeps it safe. Install the version in docs/providers.md.",
    "too_large": "Shorten the prompt or name fewer files; or set its `context`, if that is larger.",
    "output_limit": "The program printed more than the limit. Run it by hand to see why.",
    "secret": "Take the credential out, or set `secrets: redact`.",
    "not_installed": "Install the program, or put it on PATH.",
    "unable": "Choose another participant for this step.",
    "budget": "Raise the cap with --max-calls, --max-seconds or --max-dollars, if the user agrees.",
    "timeout": "Repeat the command with a larger --timeout.",
    "late": "The quorum had answered. To wait for it, give a longer --grace.",
    "bad_action": "The model's tool call does not fit the tools that it was given. Repeat the request.",
    "bad_json": "The model's reply does not fit the JSON form that was asked for. Repeat the request.",
    "cancelled": "Repeat the command; only who is missing is called.",
    "runner_died": "The pipe was stopped. Repeat the command; only who is missing is called.",
    "failed": "Try it with `fusion-pipe selftest`; a run keeps the whole output in raw/.",
}

# The first match wins: a spent quota is also a 429.
_SIGNS = {
    "flag_rejected": r"flag provided but not defined|unknown (option|argument|feature|configuration field)|"
    r"unexpected argument|unrecognized (option|argument)|option .{0,80} is invalid|"
    r"invalid value .{0,80} for|error loading config",
    "sandbox": r"sandbox required|^bwrap: |sandbox-exec: ",
    "ineligible": r"ineligibletier|(no longer supported|not eligible) for gemini code assist",
    "quota": r"quota|usage limit|hit your .{0,20}limit|credit balance|insufficient.(balance|credits|funds)|billing|"
    r"out of (credits|extra usage)|spend(ing)? (cap|limit)|upgrade to plus|(status|code|error|http)\W{1,3}402\b",
    "unknown_model": r"model.?not.?found|unknown model|model\b.{0,120}(not exist|not found|not supported)|"
    r"issue with the selected model",
    "auth": r"(status|code|error|http)\W{1,3}40[13]\b|unauthori[sz]ed|authenticat|not logged in|/login|api.?key|"
    r"(refresh|access) token|auth method|not signed in|manual authorization",
    "too_large": r"prompt is too long|context.(length|window)|exceeds the maximum length",
    "truncated": r"max_output_tokens|output token maximum|max_tokens_truncation",
    "empty": r"empty (response|reply)|response was empty",
    "rate_limit": r"\b429\b|rate.?limit|too many requests|resource.exhausted",
    "connection": r"connection (refused|failed|error)|(unable to|cannot) connect|econnrefused|enotfound|"
    r"fetch failed|error sending request|routing discovery failed",
    "server": r"(status|code|error|http)\W{1,3}5\d\d\b|server error|overloaded|high demand|service unavailable|"
    r"at capacity",
}
_LINK = re.compile(r"https?://\S+")  # a throttle's message often links to a page on billing or keys
_LASTING = re.compile(r"(?i)per.?(day|week|month)|\b(daily|weekly|monthly)\b|\blimit: 0\b")
_PASSING = re.compile(r"(?i)per.?(min|sec)|\b[RT]PM\b|not your usage limit|e\.g\. check quota")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d)(?:ec(?:ond)?|in(?:ute)?|(?:ou)?r|ay)?s?(?![a-z])"
_WAIT = re.compile(rf"(?:retry|try again|resets?) (?:in|after) ((?:{_DURATION}[ ,]*)+)")


def explain(reason: str, detail: str | None) -> str:
    cause = f"{reason} ({detail})" if detail else reason
    return f"{cause}. {REMEDIES.get(reason, '')}"


def classify(message: str, default: str = "failed") -> str:
    """The reason that an error message gives. Never used on an answer, which may discuss any of these."""
    words = _LINK.sub("", message)
    reason = next((reason for reason, sign in _SIGNS.items() if re.search(sign, words, re.I | re.M)), default)
    return _quota_or_throttle(words, reason) if reason in ("quota", "rate_limit") else reason


def _quota_or_throttle(message: str, by_its_name: str) -> str:
    """Providers use the same words for both, so what counts is how long the limit lasts."""
    if _LASTING.search(message):  # Google names a wait of seconds for a daily quota too
        return "quota"
    if (wait := stated_wait(message)) is not None:
        return "quota" if wait > LONGEST_WAIT else "rate_limit"
    return "rate_limit" if _PASSING.search(message) else by_its_name


def stated_wait(message: str) -> float | None:
    """The seconds in words such as "try again in 7m12s" or "retry after 2 days 3 hours"."""
    if not (found := _WAIT.search(message.lower())):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION, found[1]))
