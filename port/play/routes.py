"""The page, its WebSocket, uploads and downloads.

The page sends JSON: `keys` that are down, `look` by degrees, `cancel` for what is queued of those, `more` for a
chunk, `prompt`, `quality`, `pause`, `reset`, `example` and `record`.
"""

import asyncio
import contextlib
import json
from pathlib import Path

from aiohttp import WSCloseCode, WSMsgType, web
from aiohttp.typedefs import Handler

from port.errors import InputError
from port.play.access import refusal
from port.play.session import Session
from port.play.viewer import Viewer

MAX_UPLOAD_BYTES = 64 << 20
TAKEN_OVER = 4000  # a close code, which the page knows too
RUN_HEADER = "Worldport-Run"  # of every answer, a refusal too: by it, a page knows that the server was restarted

_MAX_MESSAGE_BYTES = 128 << 10  # the longest prompt that the page's box takes fits
_HEARTBEAT_SECONDS = 30
_CLOSE_SECONDS = 5
_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def application(session: Session) -> web.Application:
    identity = session.run.identity

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        if reason := refusal(identity.token, request.path, request.headers):
            raise web.HTTPForbidden(text=reason)
        return await handler(request)

    async def add_headers(_request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS | {RUN_HEADER: identity.name})

    routes, root = _Routes(session), f"/{identity.token}"
    app = web.Application(middlewares=[admit, web.normalize_path_middleware()], client_max_size=MAX_UPLOAD_BYTES)
    app.on_response_prepare.append(add_headers)
    app.on_shutdown.append(routes.hang_up)
    app.router.add_get(f"{root}/stream", routes.stream)
    app.router.add_post(f"{root}/picture", routes.set_picture)
    app.router.add_get(f"{root}/picture", routes.uploaded_picture)
    app.router.add_get(f"{root}/recordings/{{name}}", routes.recording)
    app.router.add_get(f"{root}/", routes.page)
    app.router.add_get(f"{root}/{{name}}", routes.page)
    return app


class _Routes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._files = {path.name: path for path in _PAGE.iterdir() if path.suffix in _TYPES}

    async def page(self, request: web.Request) -> web.Response:
        if not (path := self._files.get(request.match_info.get("name", "index.html"))):
            raise web.HTTPNotFound
        return web.Response(body=path.read_bytes(), content_type=_TYPES[path.suffix], charset="utf-8")

    async def recording(self, request: web.Request) -> web.FileResponse:
        if (name := request.match_info["name"]) not in self._session.run.recordings:
            raise web.HTTPNotFound
        return web.FileResponse(self._session.recorder.folder / name, headers={"Content-Type": "video/mp4"})

    async def uploaded_picture(self, _request: web.Request) -> web.Response:
        if not (picture := self._session.picture) or not picture.file:
            raise web.HTTPNotFound
        return web.Response(body=picture.file)

    async def set_picture(self, request: web.Request) -> web.Response:
        try:
            await self._session.set_picture(await request.read())
        except web.HTTPRequestEntityTooLarge as error:
            return web.Response(
                status=error.status, text=f"That file is over {MAX_UPLOAD_BYTES >> 20} MiB. Scale it down."
            )
        except InputError as error:
            return web.Response(status=web.HTTPBadRequest.status_code, text=str(error))
        return web.Response(status=web.HTTPNoContent.status_code)

    async def stream(self, request: web.Request) -> web.WebSocketResponse:
        session = self._session
        socket = web.WebSocketResponse(heartbeat=_HEARTBEAT_SECONDS, max_msg_size=_MAX_MESSAGE_BYTES, compress=False)
        await socket.prepare(request)
        earlier, viewer = session.viewer, Viewer(socket, request.query.get("tab", ""), session.stir)
        if earlier and earlier.tab != viewer.tab and "retry" in request.query:  # nobody asked it to take over
            await _close(socket, TAKEN_OVER)
            return socket
        if earlier:
            earlier.dismiss(TAKEN_OVER)
        session.attach(viewer)
        tasks = [asyncio.create_task(viewer.deliver()), asyncio.create_task(self._listen(viewer))]
        for task in tasks:
            task.add_done_callback(lambda _: viewer.dismiss(WSCloseCode.UNSUPPORTED_DATA))
        try:
            code = await viewer.dismissal
        finally:
            for task in tasks:
                task.cancel()
            await session.detach(viewer)
        await asyncio.wait(tasks)
        await _close(socket, code)
        return socket

    async def hang_up(self, _app: web.Application) -> None:
        if self._session.viewer:
            self._session.viewer.dismiss(WSCloseCode.GOING_AWAY)

    async def _listen(self, viewer: Viewer) -> None:
        """Until the page leaves, or sends what makes no sense."""
        async for message in viewer.socket:
            if viewer.dismissal.done() or message.type != WSMsgType.TEXT or not await self._obey(viewer, message.data):
                return

    async def _obey(self, viewer: Viewer, text: str) -> bool:
        """Whether the message made sense."""
        session, queued = self._session, self._session.steering.queued
        try:
            message = json.loads(text, parse_int=float)
        except (ValueError, RecursionError):
            return False
        match message:
            case {"type": "keys", "keys": str(keys)}:
                session.steering.hold(keys)
            case {"type": "look", "right": float(right), "up": float(up)}:
                session.steering.look(right, up)
            case {"type": "cancel"}:
                session.steering.cancel()
            case {"type": "more"}:
                viewer.ask()
            case {"type": "prompt", "text": str(prompt)}:
                session.set_prompt(prompt)
            case {"type": "quality", "quality": str(quality), "precision": str(precision)}:
                if not session.set_quality(quality, precision, message.get("again") is True):
                    return False
            case {"type": "pause", "on": bool(on)}:
                session.set_paused(on)
            case {"type": "example"}:
                session.show_example()
            case {"type": "reset"}:
                session.reset()
            case {"type": "record", "on": bool(on)}:
                await session.set_recording(on)
            case _:
                return False
        if session.steering.queued != queued:
            session.publish()
        return True


async def _close(socket: web.WebSocketResponse, code: int) -> None:
    """A page behind a dead tunnel never answers, and a server that is stopping reads no answer."""
    patience = 0.1 if code == WSCloseCode.GOING_AWAY else _CLOSE_SECONDS
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(socket.close(code=code), patience)
