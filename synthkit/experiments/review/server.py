"""The review page's server. It listens on loopback, and a request names audio only by a number that it was given."""

import logging
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from threading import Lock, Thread
from typing import Any

from flask import Flask, Response, abort, jsonify, render_template, request
from pydantic import ValidationError, validate_call
from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server

from synthkit.banks.listing import by_key
from synthkit.clip import Event
from synthkit.errors import SynthkitError, first_problem
from synthkit.experiments.review.examples import Sound
from synthkit.experiments.review.media import SLOWDOWNS, View
from synthkit.experiments.review.session import Session
from synthkit.experiments.review.summary import summarise
from synthkit.plan import Seconds
from synthkit.report.page import render

Json = dict[str, Any]
HOST = "127.0.0.1"
_AHEAD, _EXAMPLES = 4, 3
_POLICY = (
    "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class _Cards:
    """Candidates and examples, as the page is told of them."""

    def __init__(self, session: Session) -> None:
        self._session, self._around, self._passage = session, cache(View.around), cache(session.passage)
        self.views: list[View] = []
        self._numbers: dict[View, int] = {}
        self._labelled = by_key((sound.event.label, sound) for sound in session.labelled)

    def _shown(self, path: Path, onset: Seconds, offset: Seconds, share: float = 1) -> Json:
        view = self._around(
            path, onset, offset, share * self._session.context, self._session.config.sample_rate
        )
        if (number := self._numbers.setdefault(view, len(self.views))) == len(self.views):
            self.views.append(view)
        return {"view": number, "onset": onset, "offset": offset} | {
            key: getattr(view, key) for key in ("start", "end", "ticks", "slowdown")
        }

    def _examples(self, label: str) -> list[Json]:
        """From all over the training's sounds. Where those are few, the first confirmed ones are added."""
        session, sounds = self._session, self._labelled.get(label, [])
        sounds = sounds[:: max(len(sounds) // _EXAMPLES, 1)][:_EXAMPLES]
        for each in session.log.answers.values() if len(sounds) < _EXAMPLES else ():
            if (each.verdict, each.label) == ("yes", label) and each.recording in session.files:
                sounds.append(Sound(session.files[each.recording], Event(label, each.onset, each.offset)))
        return [self._shown(path, event.onset, event.offset, 0.5) for path, event in sounds[:_EXAMPLES]]

    def state(self, ahead: int) -> Json:
        session, cards = self._session, []
        for candidate in session.upcoming(ahead):
            name, question = session.question(candidate)
            shown = self._shown(session.files[name], question.onset, question.offset)
            about = {"candidate": candidate, "recording": name, "examples": self._examples(question.label)}
            cards.append(asdict(question) | shown | about | {"passage": self._passage(candidate)})
        counts = {"answers": len(session.log.answers), "left": session.left}
        return {"cards": cards, "last": next(reversed(session.log.answers), None)} | counts


def make_app(session: Session, precision: float | None, token: str, finish: Callable[[], None]) -> Flask:
    app = Flask(__name__, static_folder=None, template_folder="page")
    # Any port passes, since an SSH tunnel may have another at its near end.
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=1 << 16)
    cards, lock, nonce = _Cards(session), Lock(), secrets.token_urlsafe()
    actions: dict[str, Callable[..., None]] = {
        "answer": validate_call(session.answer),
        "undo": validate_call(session.undo),
        "similar": validate_call(session.bring_similar),
    }

    @app.before_request
    def guard() -> None:
        if request.headers.get("Origin", own := f"http://{request.host}") != own:
            abort(403, "Pages from other origins are refused.")
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(403, "Open the whole address that `synthkit review` printed last, with its token.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(
            {
                "Content-Security-Policy": _POLICY.format(nonce),
                "Cross-Origin-Resource-Policy": "same-origin",
                "Referrer-Policy": "same-origin",
                "X-Content-Type-Options": "nosniff",
                "Cache-Control": "no-store",
            }
        )
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(ValidationError)
    @app.errorhandler(SynthkitError)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return Response(error.description, error.code, mimetype="text/plain")
        cause = first_problem(error) if isinstance(error, ValidationError) else str(error)
        return Response(cause, 500 if isinstance(error, OSError) else 400, mimetype="text/plain")

    @app.get("/")
    def page() -> str:
        setup = {"classes": session.classes, "slowdowns": SLOWDOWNS}
        return render_template("review.html", nonce=nonce, setup=setup, shared_style=render("page.css"))

    @app.get("/state")
    def state() -> Response:
        with lock:
            session.write_labels()
            return jsonify(cards.state(_AHEAD))

    @app.post("/<any(answer, undo, similar):action>")
    def act(action: str) -> Response:
        if not isinstance(given := request.get_json(), dict):
            abort(400, "The body must be a JSON object.")
        with lock:
            actions[action](**given)
            # The page waits for this, so all else is left to its next request for the state.
            return jsonify(cards.state(1))

    @app.get("/summary")
    def summary() -> Response:
        with lock:
            return jsonify(summarise(session, precision, {}))

    @app.get("/<any(picture, sound):kind>/<int:number>")
    def media(kind: str, number: int) -> Response:
        slowdown = request.args.get("slowdown", 1, type=int)
        if number >= len(cards.views) or slowdown not in SLOWDOWNS:
            abort(404)
        if kind == "picture":
            return Response(cards.views[number].webp(), mimetype="image/webp")
        return Response(cards.views[number].wav(slowdown), mimetype="audio/wav")

    @app.post("/finish")
    def stop() -> Response:
        response = jsonify({})
        response.call_on_close(finish)
        return response

    return app


def serve(
    session: Session,
    precision: float | None,
    port: int,
    on_ready: Callable[[str], object],
) -> None:
    """Until the page says that it is finished, or until Ctrl-C."""
    token = secrets.token_urlsafe(24)
    app = make_app(session, precision, token, lambda: Thread(target=server.shutdown).start())
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise SynthkitError(f"port {port} cannot be used ({error}); choose another --port") from None
    # Its log of requests would show the token.
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with listener, suppress(KeyboardInterrupt):
        server = make_server(HOST, port, app, threaded=True, fd=listener.fileno())
        on_ready(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}")
        server.serve_forever(0.1)
