"""The HTTP routes of a worker's server, and the checks that can reject a request."""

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

from deile.api import Models, UsageError
from deile.internal import GitError, temporary_directory
from deile_plugin_fleet import config, status
from deile_plugin_fleet.remote import views, wire
from deile_plugin_fleet.remote.task_manager import TaskManager
from deile_plugin_fleet.remote.views import View
from deile_plugin_fleet.remote.wire import Dispatch, Offer, TaskState

_M = TypeVar("_M", bound=BaseModel)
_Handler = Callable[[Request], Awaitable[View | Response]]
_IDEMPOTENCY_KEY_S = 300
_RATE_WINDOW_S = 10
_TASKS_PER_WINDOW = 10
_MAX_WAIT_S = 20


class RequestError(Exception):
    """Sent to the caller as an HTTP status and a JSON body with an `error_code`."""

    def __init__(self, status: int, code: str, message: str, **fields: object) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.fields = fields


@dataclass
class Routes:
    """The request handlers of one server. While `draining`, it refuses new tasks."""

    tasks: TaskManager
    draining: bool = False
    _started_at: float = field(default_factory=time.time)
    _recent: deque[tuple[float, str | None, TaskState]] = field(default_factory=lambda: deque(maxlen=10_000))
    """For each recent task: when it was accepted, its idempotency key, and its state."""

    def all(self) -> list[Route]:
        handlers: dict[str, _Handler] = {
            "GET health": self._health,
            "GET models": self._models,
            "GET metrics": self._metrics,
            "GET pod-status": self._pod_status,
            "GET auth/status": self._auth_status,
            "POST code/offer": self._offer,
            "PUT code/{snapshot}": self._receive_bundle,
            "POST dispatch": self._dispatch,
            "GET result/{task}": self._result,
            "GET progress/{task}": self._view_route(views.progress),
            "GET dispatches/{task}/resume-info": self._view_route(views.resume_info, "RESUME_META_MISSING"),
            "GET dispatches/{task}/bundle": self._bundle,
            "POST dispatches/{task}/grant": self._grant,
            "GET sessions": self._sessions,
            "GET sessions/{task}/command": self._view_route(views.command),
            "GET sessions/{task}/chat": self._view_route(views.chat),
            "GET sessions/{task}/stdout": self._view_route(views.stdout),
            "POST sessions/{task}/kill": self._kill,
            "POST,DELETE sessions/{task}/cleanup": self._clean_one,
            "GET,POST cleanup": self._clean,
        }
        routes = []
        for name, handler in handlers.items():
            methods, path = name.split()
            routes.append(Route(f"/v1/{path}", self._with_error_handling(handler), methods=methods.split(",")))
        return routes

    def _with_error_handling(self, handler: _Handler) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            try:
                if request.headers.get(wire.SERVER_HEADER) not in (None, self.tasks.app.settings[config.NAME]):
                    raise RequestError(503, "ANOTHER_SERVER", "This address now belongs to a server with another name.")
                found = await handler(request)
                return found if isinstance(found, Response) else JSONResponse(found)
            except (GitError, UsageError) as error:
                refusal = RequestError(400, "BAD_REQUEST", str(error))
            except RequestError as error:
                refusal = error
            message = self.tasks.app.redact(str(refusal))
            # Callers of a CLI worker expect `error` to be a string. Callers of other workers expect an object.
            detail = message if self.tasks.spec.program else {"code": refusal.code, "message": message}
            body = {"ok": False, "error_code": refusal.code, "error": detail, **refusal.fields}
            return JSONResponse(body, refusal.status, {"Retry-After": "1"} if refusal.status == 429 else None)

        return answer

    async def _health(self, request: Request) -> Response:
        body = {
            "ok": not self.draining,
            "status": "draining" if self.draining else "ok",
            "kind": self.tasks.spec.name,
            "name": self.tasks.app.settings[config.NAME],
            "running": len(self.tasks.running),
        }
        return JSONResponse(body, 503 if self.draining else 200)

    async def _models(self, request: Request) -> View:
        models = Models(self.tasks.app)
        program = self.tasks.spec.program
        usable = [
            {"id": str(model), "provider": model.provider, "context": model.window}
            for model in models.listed()
            if models.active(model.provider)
            and (not program or models.providers[model.provider].taps.keys() & program.apis)
        ]
        return {"kind": self.tasks.spec.name, "models": usable}

    async def _metrics(self, request: Request) -> Response:
        return PlainTextResponse(
            self.tasks.app.telemetry.metrics({"deile_worker_tasks_running": len(self.tasks.running)})
        )

    async def _pod_status(self, request: Request) -> View:
        return {
            "kind": self.tasks.spec.name,
            "running": len(self.tasks.running),
            "max_dispatches": self.tasks.app.settings[config.MAX_TASKS],
            "draining": self.draining,
            "uptime_s": round(time.time() - self._started_at),
            "disk_free_bytes": shutil.disk_usage(self.tasks.root).free,
        }

    async def _auth_status(self, request: Request) -> View:
        return dict(await status.login_status(self.tasks.app, self.tasks.spec))

    async def _offer(self, request: Request) -> View:
        offer = await _parse_body(request, Offer)
        self._check_repo(offer.repo)
        return {"known": await self.tasks.repos.known_commits(offer)}

    async def _receive_bundle(self, request: Request) -> View:
        repo = request.query_params.get("repo", "")
        self._check_repo(repo)
        try:
            snapshot = TypeAdapter(wire.Commit).validate_python(request.path_params["snapshot"])
        except ValidationError:
            raise RequestError(400, "BAD_REQUEST", "The path must end in the id of the bundle's commit.") from None
        with temporary_directory() as scratch:
            file = scratch / "sent.bundle"
            with file.open("wb") as bundle:
                async for chunk in _read_body(request, wire.BUNDLE_BYTES):
                    bundle.write(chunk)
            await self.tasks.repos.put(repo, snapshot, file)
        return {"ok": True}

    async def _dispatch(self, request: Request) -> View | Response:
        tasks = self.tasks
        dispatch = await _parse_body(request, Dispatch)
        idempotency_key = request.headers.get("x-idempotency-key")
        dispatch.traceparent = request.headers.get("traceparent")
        if dispatch.code:
            self._check_repo(dispatch.code.repo)
        if dispatch.resume and dispatch.resume.repo:
            self._check_repo(dispatch.resume.repo)
        # Nothing is awaited until the task is accepted, so two identical requests cannot both pass these checks.
        existing = tasks.find(dispatch.task_id or self._task_with_key(idempotency_key))
        if existing:
            return await self._view(self._check_task(existing)) | {"status": "already_dispatched"}
        task = dispatch.task_id or secrets.token_hex(8 if tasks.spec.program else 6)
        earlier = self._task_to_resume(dispatch)
        self._check_admission(task, dispatch)
        if earlier:
            dispatch = dispatch.model_copy(update={"resume_session_id": earlier.session_id})
        state = tasks.accept(task, dispatch, earlier)
        self._recent.append((time.time(), idempotency_key, state))
        if not dispatch.wait_for_result:
            return JSONResponse({"task_id": task, "status": "running"}, 202)
        while state.ok is None:
            state = await tasks.poll(tasks.find(task) or state, _MAX_WAIT_S)
        gateway_timeout = state.error_code == wire.TIMEOUT and not tasks.spec.program
        return JSONResponse(await self._view(state), 504 if gateway_timeout else 200)

    def _task_with_key(self, idempotency_key: str | None) -> str:
        """The id of a recent task that was sent with this key, or an empty string."""
        for accepted_at, key, state in self._recent:
            if key and key == idempotency_key and accepted_at > time.time() - _IDEMPOTENCY_KEY_S:
                return state.task_id
        return ""

    def _task_to_resume(self, dispatch: Dispatch) -> TaskState | None:
        if not dispatch.prev_task_id:
            return None
        earlier = self.tasks.find(dispatch.prev_task_id)
        directory = self.tasks.work_directory(dispatch)
        if not earlier or not earlier.session_id:
            raise RequestError(404, "RESUME_META_MISSING", "The task in prev_task_id has no session to resume.")
        if dispatch.resume_session_id not in (None, earlier.session_id) or earlier.workdir != str(directory):
            message = "The task in prev_task_id belongs to another session or channel."
            raise RequestError(409, "RESUME_SESSION_MISMATCH", message)
        if not directory.is_dir():
            raise RequestError(410, "RESUME_WORKDIR_LOST", "The work directory of the task in prev_task_id is gone.")
        return earlier

    def _check_admission(self, task: str, dispatch: Dispatch) -> None:
        tasks = self.tasks
        directory = str(tasks.work_directory(dispatch))
        if self.draining:
            raise RequestError(503, "SHUTTING_DOWN", "The server is stopping.")
        if dispatch.attachments:
            raise RequestError(400, "BAD_REQUEST", "Attachments are not supported. Put their text in the brief.")
        if dispatch.resume and dispatch.resume.repo and not dispatch.code:
            message = "A worker has no forge token, so it cannot clone a repository. Send the code as a bundle."
            raise RequestError(200, "REPO_SETUP_FAILED", message)
        for task_id, running in tasks.running.items():
            if running.state.workdir == directory:
                code = "TASK_ALREADY_RUNNING" if tasks.spec.program else "duplicate_in_flight"
                raise RequestError(409, code, "This channel already has a task running.", task_id=task_id)
        max_tasks = tasks.app.settings[config.MAX_TASKS]
        if len(tasks.running) >= max_tasks:
            message = f"The server is already running {max_tasks} tasks ({config.MAX_TASKS.key})."
            raise RequestError(409, "CONCURRENT_DISPATCH_BLOCKED", message)
        window_start = time.time() - _RATE_WINDOW_S
        recent = sum(
            accepted_at > window_start and state.workdir == directory for accepted_at, _, state in self._recent
        )
        if recent >= _TASKS_PER_WINDOW and not dispatch.trial:
            message = f"A channel may start at most {_TASKS_PER_WINDOW} tasks in {_RATE_WINDOW_S} seconds."
            raise RequestError(429, "RATE_LIMITED", message)
        # The caller holds this lease in its own DEILE_HOME. If it is held here, the two share one store.
        if tasks.app.runtime.is_leased(wire.task_lease(task)):
            message = "The server needs a DEILE_HOME of its own, or costs would be counted twice."
            raise RequestError(400, "BAD_REQUEST", message)

    async def _result(self, request: Request) -> View:
        wait = request.query_params.get("wait", "")
        wait_s = min(int(wait[:4]), _MAX_WAIT_S) if wait.isdecimal() else 0
        return await self._view(self._find_task(request), wait_s)

    async def _view(self, state: TaskState, wait_s: float = 0) -> View:
        return views.result(await self.tasks.poll(state, wait_s), self.tasks.spec.name)

    def _view_route(self, view: Callable[[TaskState, str], View], missing_code: str = "NOT_FOUND") -> _Handler:
        async def show(request: Request) -> View:
            return view(await self.tasks.poll(self._find_task(request, missing_code)), self.tasks.spec.name)

        return show

    async def _bundle(self, request: Request) -> Response:
        bundle = await self.tasks.bundle(self._find_task(request))
        if bundle is None:
            raise RequestError(404, "NOT_FOUND", "The task has no code to return.")
        return Response(bundle, media_type="application/octet-stream")

    async def _grant(self, request: Request) -> View:
        grant = await _parse_body(request, wire.Grant)
        if running := self.tasks.running.get(self._find_task(request).task_id):
            running.allowance.accept(grant)
        return {"ok": True}

    async def _sessions(self, request: Request) -> View:
        states = [state for state in self.tasks.stored() if not state.repo or self._is_allowed(state.repo)]
        return {"sessions": [views.resume_info(state, self.tasks.spec.name) for state in states[-200:]]}

    async def _kill(self, request: Request) -> View:
        await self.tasks.stop(self._find_task(request).task_id)
        return await self._view(self._find_task(request))

    async def _clean_one(self, request: Request) -> View:
        state = self._find_task(request)
        if state.ok is None:
            message = f"The task is still running. Stop it first with POST /v1/sessions/{state.task_id}/kill."
            raise RequestError(409, "TASK_ALREADY_RUNNING", message)
        return {"ok": True, "removed": await self.tasks.clean([state])}

    async def _clean(self, request: Request) -> View:
        if request.method != "POST":
            return {"ok": True, "expired": [state.task_id for state in self.tasks.expired()]}
        return {"ok": True, "removed": await self.tasks.clean(self.tasks.expired())}

    def _find_task(self, request: Request, missing_code: str = "NOT_FOUND") -> TaskState:
        state = self.tasks.find(request.path_params["task"])
        if not state:
            raise RequestError(404, missing_code, "There is no such task.")
        return self._check_task(state)

    def _check_task(self, state: TaskState) -> TaskState:
        if state.repo:
            self._check_repo(state.repo)
        return state

    def _check_repo(self, repo: str) -> None:
        if not self._is_allowed(repo):
            raise RequestError(
                403, "REPO_NOT_ALLOWED", f"The server's {config.REPOS.key} does not list '{repo[:200]}'."
            )

    def _is_allowed(self, repo: str) -> bool:
        return any(fnmatchcase(repo.lower(), glob.strip().lower()) for glob in self.tasks.app.settings[config.REPOS])


async def _read_body(request: Request, limit: int) -> AsyncIterator[bytes]:
    declared_size = request.headers.get("content-length", "")
    too_large = RequestError(413, "BAD_REQUEST", f"The request body is larger than {limit // 1_000_000} MB.")
    if declared_size.isdecimal() and int(declared_size) > limit:
        raise too_large
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise too_large
        yield chunk


async def _parse_body(request: Request, kind: type[_M]) -> _M:
    try:
        return kind.model_validate_json(b"".join([chunk async for chunk in _read_body(request, wire.BODY_BYTES)]))
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"])) or "The body"
        raise RequestError(400, "BAD_REQUEST", f"{location}: {problem['msg']}.") from None
