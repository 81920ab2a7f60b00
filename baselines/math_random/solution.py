"""Takes the worked solution from a model's reply. The grader reads the result from that."""

import re
from typing import Any

# All before a closing tag is thinking, because a chat template may have written the opening tag.
THINKING = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*", re.DOTALL)


def solution_of(reply: Any) -> str:
    """Return the reply without its thinking. If it was cut off before its result, its last number is no answer."""
    text = THINKING.sub("", reply.text)
    if reply.stop_reason != "length":
        return text.strip()
    whole_lines = text.rpartition("\n")[0]
    # A heading in Markdown starts with #### too, so this takes only a line with no words.
    has_result = re.search(r"^#### *(?![A-Za-z]{2})[^ \n]+ *$|\\boxed\{", whole_lines, re.MULTILINE)
    return whole_lines.strip() if has_result else ""
