"""The page of a search."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from etude.core.errors import InputError
from etude.jobs.report import facts_of_search
from etude.reporting.search import sections
from etude.store.search_folder import FINAL, INDEX, RECORD, STATE, SearchFolder
from etude.webapp.context import Context

router = APIRouter()


@router.get("/search")
def search_page(context: Context, search: str) -> HTMLResponse:
    workspace = context.workspace
    folder = SearchFolder(workspace.path(search))
    for name in (STATE, RECORD, INDEX, FINAL):
        if not workspace.holds(folder.path / name):
            raise InputError(f"{folder.path / name} is a link out of the app's folder.")
    if folder.final.exists:
        workspace.require_own(folder.final)
    overview, final, command = facts_of_search(folder)
    runs = [FINAL, *(entry.run for entry in overview.entries() if entry.run)]
    return context.page(
        "search.html",
        name=workspace.name(folder.path),
        local={run for run in runs if (folder.path / run / "run.json").is_file()},
        **sections(overview, final, command),
    )
