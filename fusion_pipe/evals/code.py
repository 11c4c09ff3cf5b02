"""Finding the Python program in a reply."""

import ast
import re
import textwrap
import warnings

_FENCED = re.compile(
    r"(?ms)^(?P<indent>[ \t]*)(?:(?:[-*]|\d+\.) )?(`{3,}|~{3,})[ \t]*(\w*)[^\n]*\n(.*?)(?:^[ \t]*\2[ \t]*$|\Z)"
)
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Assign)


def solution(text: str, defines: str = "") -> str:
    """The last block that defines that name, or else anything, after what the reply's other blocks define."""
    found = (match for match in _FENCED.finditer(text) if match[3].lower() in ("", "py", "python", "python3"))
    blocks = [_unindented(match[4], match["indent"], defines) for match in found] or [text]
    signs = (rf"(?m)^\s*(def|class) {re.escape(defines)}\b", r"(?m)^\s*(def|class) ", "")
    main = next(block for sign in signs for block in reversed(blocks) if re.search(sign, block))
    others = [definition for block in blocks if block is not main for definition in _definitions(block)]
    # A function's body alone must come straight after the set-up, which has its first line.
    return "\n".join([main, *others] if re.match(r"\n*[ \t]+\S", main) else [*others, main])


def _unindented(block: str, indent: str, defines: str) -> str:
    """A block in a list is indented as a whole. So is a function's body, which must stay so."""
    if re.search(rf"(?m)^\s*(def|class) {re.escape(defines)}", block):
        return textwrap.dedent(block)
    return re.sub(rf"(?m)^{indent}", "", block)


def _definitions(block: str) -> list[str]:
    """Each may fail, since the block may be an abandoned attempt or an example of use."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(block).body
        sources = [ast.unparse(statement) for statement in statements if isinstance(statement, _DEFINITIONS)]
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return []
    return [f"try:\n    exec({source!r})\nexcept Exception:\n    pass" for source in sources]
