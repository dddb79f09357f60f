"""Removing erased users from stored reports, including those of earlier versions."""

import html
import re

from recmodels.lake.erased import ErasedUsers

USER_DATA_PATTERNS = (
    r"<!--user-data-->.*?<!--/user-data-->",
    r"<h3>User <bdi>.*?</ol></div>\s*</div>",  # a sample user, in a report without markers
    r"<div><h3>(?:user_id|item_id) <bdi>.*?</ol></div>",  # a scenario's sample list, likewise
)
PLACEHOLDER = '<p class="muted">Erased.</p>'
TEXT_PATTERN = r"(?<=>)[^<>]+(?=<)"


def redact_page(page: str, erased: ErasedUsers) -> str:
    """Return the HTML `page` without the samples and the quoted values that name an erased user."""

    def redact_block(match: re.Match[str]) -> str:
        texts = map(html.unescape, re.findall(TEXT_PATTERN, match[0]))
        return PLACEHOLDER if erased.select_mentions(texts) else match[0]

    def redact_text(match: re.Match[str]) -> str:
        text = html.unescape(match[0])
        redacted = erased.redact_messages(text)
        return match[0] if redacted == text else html.escape(redacted)

    page = re.sub("|".join(USER_DATA_PATTERNS), redact_block, page, flags=re.DOTALL)
    return re.sub(TEXT_PATTERN, redact_text, page)
