"""What the routes share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse

from etude.core.processes import Process
from etude.jobs.results import ListedRun
from etude.reporting.templates import environment
from etude.webapp.live import Curves
from etude.webapp.queue import Queue
from etude.webapp.trying import TrialServers
from etude.webapp.workspace import Workspace


def link(page: str, **query: Any) -> str:
    """All pages lie side by side, so it needs no token."""
    given = {name: value for name, value in query.items() if value is not None}
    return f"{page}?{urlencode(given, doseq=True, errors='surrogateescape')}"


@dataclass(frozen=True)
class AppContext:
    workspace: Workspace
    queue: Queue
    servers: TrialServers
    curves: Curves = field(default_factory=Curves)
    stopping: set[Process] = field(default_factory=set)
    """Those of runs from elsewhere that were asked to stop."""
    finished: dict[Path, tuple[object, ListedRun]] = field(default_factory=dict)
    """Rows of the list of runs, each with the version of its files."""

    def render(self, template: str, **values: Any) -> str:
        found = environment("etude.webapp").get_template(template)
        text = found.render(values, link=link, shown=self.workspace.shown, root=self.workspace.root)
        return text.encode(errors="replace").decode()  # A file's name may be no valid text.

    def page(self, template: str, status: int = 200, **values: Any) -> HTMLResponse:
        return HTMLResponse(self.render(template, **values), status)


def context_of(request: Request) -> AppContext:
    context: AppContext = request.app.state.context
    return context


Context = Annotated[AppContext, Depends(context_of)]
