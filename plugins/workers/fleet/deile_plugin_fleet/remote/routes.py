"""The HTTP routes of a worker's server, and its reasons to refuse a request."""

import secrets
import shutil
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from deile.api import GitError, LeaseHeld, Models, UsageError, scratch_folder
from deile_plugin_fleet import config, survey
from deile_plugin_fleet.remote import views, wire
from deile_plugin_fleet.remote.desk import Desk
from deile_plugin_fleet.remote.views import View
from deile_plugin_fleet.remote.wire import Dispatch, Offer, Result

_M = TypeVar("_M", bound=BaseModel)
_Handler = Callable[[Request], Awaitable[View | Response]]
_KEY_S, _BURST, _LONGEST_WAIT_S = 300, 10, 20


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, **more: object) -> None:
        super().__init__(message)
        self.status, self.code, self.more = status, code, more


@dataclass
class Routes:
    desk: Desk
    draining: bool = False
    _began: float = field(default_factory=time.time)
    _recent: deque[tuple[float, str | None, Result]] = field(default_factory=lambda: deque(maxlen=10_000))
    """When each task was accepted, and under which idempotency key."""

    def all(self) -> list[Route]:
        handlers: dict[str, _Handler] = {
            "GET health": self._health,
            "GET models": self._models,
            "GET metrics": self._metrics,
            "GET pod-status": self._pod_status,
            "GET auth/status": self._auth_status,
            "POST auth/start": self._auth_start,
            "POST code/offer": self._offer,
            "PUT code/{snapshot}": self._receive,
            "POST dispatch": self._dispatch,
            "GET result/{task}": self._result,
            "GET progress/{task}": self._showing(views.progress),
            "GET dispatches/{task}/resume-info": self._showing(views.resume_info, "RESUME_META_MISSING"),
            "GET dispatches/{task}/bundle": self._bundle,
            "GET sessions": self._sessions,
            "GET sessions/{task}/command": self._showing(views.command),
            "GET sessions/{task}/chat": self._showing(views.chat),
            "GET sessions/{task}/stdout": self._showing(views.stdout),
            "POST sessions/{task}/kill": self._kill,
            "POST,DELETE sessions/{task}/cleanup": self._clean_one,
            "GET,POST cleanup": self._clean,
        }
        return [
            Route(f"/v1/{name.split()[1]}", self._answering(handler), methods=name.split()[0].split(","))
            for name, handler in handlers.items()
        ]

    def _answering(self, handler: _Handler) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            try:
                if request.headers.get(wire.SERVER) not in (None, self.desk.app.settings[config.NAME]):
                    raise Refusal(503, "ANOTHER_SERVER", "Another server has this address now.")
                found = await handler(request)
                return found if isinstance(found, Response) else JSONResponse(found)
            except (GitError, UsageError) as error:
                refusal = Refusal(400, "BAD_REQUEST", str(error))
            except Refusal as error:
                refusal = error
            code, text = refusal.code, self.desk.app.redact(str(refusal))
            told = text if self.desk.spec.program else {"code": code, "message": text}
            body = {"ok": False, "error_code": code, "error": told, **refusal.more}
            return JSONResponse(body, refusal.status, {"Retry-After": "1"} if refusal.status == 429 else None)

        return answer

    async def _health(self, request: Request) -> Response:
        body = {"ok": not self.draining, "status": "draining" if self.draining else "ok", "kind": self.desk.spec.name}
        more = {"name": self.desk.app.settings[config.NAME], "running": len(self.desk.live)}
        return JSONResponse({**body, **more}, 503 if self.draining else 200)

    async def _models(self, request: Request) -> View:
        models, program = Models(self.desk.app), self.desk.spec.program
        usable = [
            {"id": str(model), "provider": model.provider, "context": model.window}
            for model in models.listed()
            if models.active(model.provider)
            and (not program or models.providers[model.provider].taps.keys() & program.apis)
        ]
        return {"kind": self.desk.spec.name, "models": usable}

    async def _metrics(self, request: Request) -> Response:
        return PlainTextResponse(self.desk.app.telemetry.metrics({"deile_worker_tasks_running": len(self.desk.live)}))

    async def _pod_status(self, request: Request) -> View:
        return {
            "kind": self.desk.spec.name,
            "running": len(self.desk.live),
            "max_dispatches": self.desk.app.settings[config.AT_ONCE],
            "draining": self.draining,
            "uptime_s": round(time.time() - self._began),
            "disk_free_bytes": shutil.disk_usage(self.desk.root).free,
        }

    async def _auth_status(self, request: Request) -> View:
        return dict(await survey.logins(self.desk.app, self.desk.spec))

    async def _auth_start(self, request: Request) -> View:
        how = " or ".join(self.desk.spec.secrets) or f"a folder in {config.PROFILES.key}"
        raise Refusal(410, "LOGIN_BY_TOKEN", f"There is no interactive login. Give the server {how}, or an API key.")

    async def _offer(self, request: Request) -> View:
        self._allow((offer := await _parsed(request, Offer)).repo)
        return {"known": await self.desk.shelf.known(offer)}

    async def _receive(self, request: Request) -> View:
        self._allow(repo := request.query_params.get("repo", ""))
        try:
            snapshot = TypeAdapter(wire.Commit).validate_python(request.path_params["snapshot"])
        except ValidationError:
            raise Refusal(400, "BAD_REQUEST", "The path must end in the id of the bundle's commit.") from None
        with scratch_folder() as scratch:
            with (file := scratch / "sent.bundle").open("wb") as bundle:
                async for chunk in _chunks(request, wire.BUNDLE_BYTES):
                    bundle.write(chunk)
            await self.desk.shelf.put(repo, snapshot, file)
        return {"ok": True}

    async def _dispatch(self, request: Request) -> View | Response:
        dispatch, key, desk = await _parsed(request, Dispatch), request.headers.get("x-idempotency-key"), self.desk
        dispatch.traceparent = request.headers.get("traceparent")
        if dispatch.code:
            self._allow(dispatch.code.repo)
        if dispatch.resume and dispatch.resume.repo:
            self._allow(dispatch.resume.repo)
        # Nothing is awaited from here until it is accepted, so two requests cannot both pass.
        keyed = (state.task_id for at, used, state in self._recent if key and used == key and at > time.time() - _KEY_S)
        if known := desk.find(dispatch.task_id or next(keyed, "")):
            return await self._view(self._allowed(known)) | {"status": "already_dispatched"}
        task = dispatch.task_id or secrets.token_hex(8 if desk.spec.program else 6)
        earlier = self._earlier(dispatch)
        self._admit(task, dispatch)
        if earlier:
            dispatch = dispatch.model_copy(update={"resume_session_id": earlier.session_id})
        self._recent.append((time.time(), key, state := desk.accept(task, dispatch, earlier)))
        if not dispatch.wait_for_result:
            return JSONResponse({"task_id": task, "status": "running"}, 202)
        while state.ok is None:
            state = await desk.look(desk.find(task) or state, _LONGEST_WAIT_S)
        late = state.error_code == wire.TIMEOUT and not desk.spec.program
        return JSONResponse(await self._view(state), 504 if late else 200)

    def _earlier(self, dispatch: Dispatch) -> Result | None:
        if not dispatch.prev_task_id:
            return None
        if not (earlier := self.desk.find(dispatch.prev_task_id)) or not earlier.session_id:
            raise Refusal(404, "RESUME_META_MISSING", "That task left no session to go on with.")
        if dispatch.resume_session_id not in (None, earlier.session_id) or earlier.workdir != str(
            self.desk.folder(dispatch)
        ):
            raise Refusal(409, "RESUME_SESSION_MISMATCH", "That task had another session or channel.")
        if not self.desk.folder(dispatch).is_dir():
            raise Refusal(410, "RESUME_WORKDIR_LOST", "That task's folder is gone.")
        return earlier

    def _admit(self, task: str, dispatch: Dispatch) -> None:
        desk, folder = self.desk, str(self.desk.folder(dispatch))
        if self.draining:
            raise Refusal(503, "SHUTTING_DOWN", "The server is stopping.")
        if dispatch.attachments:
            raise Refusal(400, "BAD_REQUEST", "Attachments are not read. Put their text in the brief.")
        if dispatch.resume and dispatch.resume.repo and not dispatch.code:
            raise Refusal(200, "REPO_SETUP_FAILED", "A worker holds no forge token. Send it the code as a bundle.")
        if running := next((name for name, live in desk.live.items() if live.state.workdir == folder), None):
            code = "TASK_ALREADY_RUNNING" if desk.spec.program else "duplicate_in_flight"
            raise Refusal(409, code, "This channel has a task running.", task_id=running)
        if len(desk.live) >= (most := desk.app.settings[config.AT_ONCE]):
            raise Refusal(409, "CONCURRENT_DISPATCH_BLOCKED", f"It runs {most} tasks already ({config.AT_ONCE.key}).")
        lately = sum(at > time.time() - _BURST and state.workdir == folder for at, _, state in self._recent)
        if lately >= _BURST and not dispatch.trial:
            raise Refusal(429, "RATE_LIMITED", f"A channel gets {_BURST} tasks in {_BURST} seconds.")
        try:
            with desk.app.lease(f"ticket {task}", held=""):
                pass
        except LeaseHeld:
            raise Refusal(
                400, "BAD_REQUEST", "The server needs a DEILE_HOME of its own, or costs would count twice."
            ) from None

    async def _result(self, request: Request) -> View:
        wait = request.query_params.get("wait", "")
        return await self._view(self._task(request), min(int(wait[:4]), _LONGEST_WAIT_S) if wait.isdecimal() else 0)

    async def _view(self, state: Result, wait_s: float = 0) -> View:
        return views.result(await self.desk.look(state, wait_s), self.desk.spec.name)

    def _showing(self, view: Callable[[Result, str], View], missing: str = "NOT_FOUND") -> _Handler:
        async def show(request: Request) -> View:
            return view(await self.desk.look(self._task(request, missing)), self.desk.spec.name)

        return show

    async def _bundle(self, request: Request) -> Response:
        if (bundle := await self.desk.bundle(self._task(request))) is None:
            raise Refusal(404, "NOT_FOUND", "That task has no code to give.")
        return Response(bundle, media_type="application/octet-stream")

    async def _sessions(self, request: Request) -> View:
        states = [state for state in self.desk.stored() if not state.repo or self._allows(state.repo)]
        return {"sessions": [views.resume_info(state, self.desk.spec.name) for state in states[-200:]]}

    async def _kill(self, request: Request) -> View:
        await self.desk.stop(self._task(request).task_id)
        return await self._view(self._task(request))

    async def _clean_one(self, request: Request) -> View:
        if (state := self._task(request)).ok is None:
            raise Refusal(409, "TASK_ALREADY_RUNNING", "It is running. Kill it first.")
        return {"ok": True, "removed": await self.desk.clean([state])}

    async def _clean(self, request: Request) -> View:
        if request.method != "POST":
            return {"ok": True, "expired": [state.task_id for state in self.desk.expired()]}
        return {"ok": True, "removed": await self.desk.clean(self.desk.expired())}

    def _task(self, request: Request, missing: str = "NOT_FOUND") -> Result:
        if not (state := self.desk.find(request.path_params["task"])):
            raise Refusal(404, missing, "There is no such task.")
        return self._allowed(state)

    def _allowed(self, state: Result) -> Result:
        if state.repo:
            self._allow(state.repo)
        return state

    def _allow(self, repo: str) -> None:
        if not self._allows(repo):
            raise Refusal(403, "REPO_NOT_ALLOWED", f"The server's {config.REPOS.key} does not list '{repo[:200]}'.")

    def _allows(self, repo: str) -> bool:
        return any(fnmatchcase(repo.lower(), glob.strip().lower()) for glob in self.desk.app.settings[config.REPOS])


async def _chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    size, length = 0, request.headers.get("content-length", "")
    too_large = Refusal(413, "BAD_REQUEST", f"The body may hold {limit // 1_000_000} MB.")
    if length.isdecimal() and int(length) > limit:
        raise too_large
    async for chunk in request.stream():
        if (size := size + len(chunk)) > limit:
            raise too_large
        yield chunk


async def _parsed(request: Request, kind: type[_M]) -> _M:
    try:
        return kind.model_validate_json(b"".join([chunk async for chunk in _chunks(request, wire.BODY_BYTES)]))
    except ValidationError as error:
        fault = error.errors()[0]
        raise Refusal(
            400, "BAD_REQUEST", f"{'.'.join(map(str, fault['loc'])) or 'The body'}: {fault['msg']}."
        ) from None
