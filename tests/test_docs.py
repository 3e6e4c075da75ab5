"""The manual's reference is compared with the code."""

import re
from pathlib import Path

import pytest

from gateway.errors import STATUS_BY_CODE
from gateway.settings import Quotas, Settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_error_code_is_explained_with_its_status():
    rows = re.findall(r"^\| (\d{3}) \| (.*?) \|", (ROOT / "docs/errors.md").read_text(), re.MULTILINE)
    assert {
        code: int(status) for status, codes in rows for code in re.findall(r"`(\w+)`", codes)
    } == STATUS_BY_CODE


def test_every_setting_and_quota_is_listed():
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE)
    assert (
        set(re.findall(r"`(\w+)`", " ".join(cells)))
        == Settings.model_fields.keys() | Quotas.model_fields.keys()
    )


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
