"""The library's messages reach the Prefect UI, which has parameters instead of flags."""

import ast
import re

from tests.shop import ROOT

FLAG_PATTERN = r"(?<![\w!-])--(config|force|item|k|lake|model|name|output|set|split|time|to|user)\b"
COMMAND_PATTERN = r"recmodels \w+ .*"


def test_library_messages_name_flags_only_in_complete_commands():
    messages = []
    for path in sorted((ROOT / "recmodels").rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            is_text = isinstance(node, ast.Constant) and node not in docstrings
            if is_text and re.search(FLAG_PATTERN, re.sub(COMMAND_PATTERN, "", str(node.value))):
                messages.append(f"{path.name}: {node.value}")
    assert messages == []
