from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page

from chromium import launched, watched
from harness import EXAMPLES, NOT_ADDED, Gateway, serving


@pytest.fixture(scope="session")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture
def todo(tmp_path: Path) -> Path:
    file = tmp_path / "files/todo.md"
    file.parent.mkdir()
    file.write_text(NOT_ADDED)
    return file


@pytest.fixture
def gateway(tmp_path: Path, todo: Path) -> Iterator[Gateway]:
    """The gateway of examples/agents, with `todo` as its only file."""
    (tmp_path / "node_modules").symlink_to(EXAMPLES / "agents/node_modules")
    with serving(tmp_path, (EXAMPLES / "agents/sayso.toml").read_text()) as gateway:
        yield gateway


# Not for the session: while Playwright runs, no asynchronous test can have an event loop in this thread.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with launched() as browser:
        yield browser


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    with watched(browser) as page:
        yield page
