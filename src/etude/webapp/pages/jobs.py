"""How an audit, an estimate, a prediction or a calibration stands."""

from typing import Any

from fastapi import APIRouter
from fastapi.responses import FileResponse
from pydantic import BaseModel

from etude.core.errors import InputError
from etude.webapp.context import Context

router = APIRouter()


class JobName(BaseModel):
    job: str


@router.get("/job")
def job_state(context: Context, job: str) -> dict[str, Any]:
    context.queue.advance()
    found = context.queue.find(job)
    result = context.queue.result(found) if found.state == "done" else None
    html = context.render(
        "job.html",
        job=found,
        result=result,
        log=context.queue.log(found).splitlines(),
        is_busy=any(each.state == "running" for each in context.queue.jobs("run")),
    )
    return {"state": found.state, "html": html}


@router.post("/stop-job")
def stop_job(context: Context, name: JobName) -> None:
    context.queue.stop(name.job)


@router.get("/download")
def download(context: Context, job: str) -> FileResponse:
    """The answered sheet of a prediction. No other file can be had."""
    found = context.queue.find(job)
    result = context.queue.result(found) if found.words[0] == "predict" else None
    if not result or not result.get("out"):
        raise InputError("That job has written no sheet.")
    path = context.workspace.data_file(result["out"])
    return FileResponse(path, filename=path.name, media_type="application/octet-stream")
