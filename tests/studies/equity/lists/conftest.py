"""A toy recogniser, as a plug-in and behind a stand-in for Azure Face on loopback.

A picture's red value is its face, 0 is no face, and a score is 1 - difference / 256.
"""

import io
import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

import numpy as np
import pytest
from PIL import Image

from faceaudit.systems.azure import service as client


def best_of(people, face, length):
    scores = [(n, max(1 - abs(face - f) / 256 for f in own)) for n, own in people.items() if own]
    return sorted(scores, key=lambda pair: -pair[1])[:length]


class Toy:
    name, provenance, uploads, lower_is_closer, list_length = "toy", {}, False, False, 50

    @contextmanager
    def gallery(self):
        self.people = {}
        yield self

    def face(self, image):
        return int(image[0, 0, 0])

    def enrol(self, name, image):
        if face := self.face(image):
            self.people.setdefault(name, []).append(face)
        return bool(face)

    def search(self, images):
        faces = map(self.face, images)
        return [best_of(self.people, face, self.list_length) if face else None for face in faces]


@pytest.fixture
def toy():
    return Toy()


@pytest.fixture
def study(tmp_path):
    """Writes (subject, role, face) rows as a manifest. A face of None is a broken file."""

    def to_files(rows):
        lines = ["subject,role,path,team"]
        for at, (subject, role, face) in enumerate(rows):
            file = tmp_path / f"{at}.png"
            file.write_text(f"broken {at}")
            if face is not None:
                Image.new("RGB", (40, 40), (face, at, 0)).save(file)
            lines.append(f"{subject},{role},{file.name},{'xy'[ord(subject[-1]) % 2]}")
        (tmp_path / "manifest.csv").write_text("\n".join(lines))
        return tmp_path / "manifest.csv"

    return to_files


class Refusal(Exception):
    """A status and a code from Microsoft's list of the Face API's errors, and perhaps a message."""

    def answer(self):
        status, code, *message = self.args
        return status, {"error": {"code": code, "message": "".join(message) or code}}


def page(items, query):
    return sorted(id for id in items if id > query.get("start", ""))[: int(query.get("top", 1000))]


class Service(HTTPServer):
    """``faults`` maps a call to what happens to its next tries, each one of these:

    - None: nothing;
    - (status, code, headers) and perhaps a message: it is refused;
    - (when, how): its answer is lost, by "drop", "cut" or a gateway's status. The call takes effect
      "never", "now", or "late", which is just after the next try.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.groups, self.trained, self.faces, self.faults, self.seen = {}, {}, {}, {}, []
        self.training, self.late, self.added = set(), {}, []

    def calls(self, name):
        return sum(call == name for call, _ in self.seen)

    def answer(self, call, parts, query, body):
        try:
            if call == "detect":
                return 200, self.detect(body)
            if call == "identify":
                return 200, self.identify(json.loads(body))
            if call == "GET largepersongroups":
                return 200, [{"largePersonGroupId": id} for id in page(self.groups, query)]
            if len(parts) == 2 or call in ("train", "GET training"):
                return self.of_group(call, parts[1])
            return 200, self.of_people(call, self.groups[parts[1]], parts[3:], query, body)
        except Refusal as refusal:
            return refusal.answer()

    def face(self, body):
        if not 1024 <= len(body) <= 6 * 2**20:
            raise Refusal(400, "InvalidImageSize")
        return int(np.asarray(Image.open(io.BytesIO(body)))[0, 0, 0])

    def detect(self, body):
        self.faces[id := str(uuid4())] = face = self.face(body)
        box = {"top": 0, "left": 0, "width": 36, "height": 36}
        small = {"faceId": "bystander", "faceRectangle": box | {"width": 9}}
        return [small, {"faceId": id, "faceRectangle": box}] if face else []

    def of_group(self, call, group):
        if call == "PUT":
            if group in self.groups:
                raise Refusal(409, "LargePersonGroupExists")
            self.groups[group] = {}
        elif group not in self.groups:
            raise Refusal(404, "LargePersonGroupNotFound")
        elif call == "GET":
            return 200, {"largePersonGroupId": group}
        elif call == "GET training":
            if group not in self.trained:
                raise Refusal(404, "LargePersonGroupNotTrained")
            status = "running" if group in self.training else "succeeded"
            self.training.discard(group)
            return 200, {"status": status}
        elif group in self.training:
            self.training -= {group} if call == "DELETE" else set()  # It ends in the meantime.
            raise Refusal(409, "LargePersonGroupTrainingNotFinished")
        elif call == "DELETE":
            del self.groups[group]
        else:
            people = self.groups[group].items()
            self.trained[group] = {id: [face for face, _ in own.values()] for id, own in people}
            self.training.add(group)
            return 202, None
        return 200, None

    def of_people(self, call, people, ids, query, body):
        new = str(uuid4())
        if ids and ids[0] not in people:
            raise Refusal(404, "PersonNotFound")
        match call, ids:
            case "persons", []:
                people[new] = {}
                return {"personId": new}
            case "GET persons", []:
                listed = page(people, query)
                return [{"personId": id, "persistedFaceIds": [*people[id]]} for id in listed]
            case "GET person", [id]:
                return {"personId": id, "persistedFaceIds": [*people[id]]}
            case "DELETE person", [id]:
                del people[id]
            case "persistedfaces", [id, _]:
                people[id][new] = self.face(body), query.get("userData")
                self.added.append(people[id][new][0])
                return {"persistedFaceId": new}
            case "GET face", [id, _, face]:
                return {"persistedFaceId": face, "userData": people[id][face][1]}
            case "DELETE face", [id, _, face]:
                if people[id].pop(face, None) is None:
                    raise Refusal(404, "PersistedFaceNotFound")
        return None

    def identify(self, asked):
        if not 1 <= len(asked["faceIds"]) <= 10 or asked["confidenceThreshold"] != 0:
            raise Refusal(400, "BadArgument")
        group, most = asked["largePersonGroupId"], asked["maxNumOfCandidatesReturned"]
        if group not in self.groups or group not in self.trained:
            raise Refusal(400, "LargePersonGroupNotTrained")
        if group in self.training:
            raise Refusal(409, "LargePersonGroupTrainingNotFinished")
        people = self.trained[group]
        lists = {id: best_of(people, self.faces[id], most) for id in reversed(asked["faceIds"])}
        return [
            {"faceId": id, "candidates": [{"personId": p, "confidence": c} for p, c in found]}
            for id, found in lists.items()
        ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        version, *parts = url.path.split("/")[2:]
        thing = {2: "", 4: "person", 6: "face"}.get(len(parts), parts[-1])
        call = thing if self.command == "POST" else f"{self.command} {thing}".strip()
        server.seen.append((call, self.path.encode() + body))
        act = partial(server.answer, call, parts, dict(parse_qsl(url.query)), body)
        if self.headers["Ocp-Apim-Subscription-Key"] != "made-up-key":
            return self.reply(*Refusal(401, "Denied").answer())
        if version != "v1.2":
            return self.reply(*Refusal(404, "404", "Resource not found").answer())
        match server.faults[call].pop(0) if server.faults.get(call) else None:
            case None:
                answer = act()
                server.late.pop(call, int)()
                self.reply(*answer)
            case status, code, headers, *message:
                self.reply(*Refusal(status, code, *message).answer(), headers)
            case when, how:
                if when == "now":
                    act()
                elif when == "late":
                    server.late[call] = act
                if how == "cut":
                    self.reply(200, {"cut": "short"}, missing=9)
                elif how != "drop":
                    self.send_error(how)  # In HTML, as from a gateway.
        return None

    def reply(self, status, answer, headers=(), missing=0):
        content = b"" if answer is None else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Operation-Location", f"http://127.0.0.1:{self.server.server_port}/")
        for header in {**dict(headers), "Content-Type": "application/json"}.items():
            self.send_header(*header)
        self.send_header("Content-Length", str(len(content) + missing))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_DELETE = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0)
    monkeypatch.setattr(client, "POLL_SECONDS", 0)
    with Service() as server:
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        monkeypatch.setenv("AZURE_FACE_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("AZURE_FACE_KEY", "made-up-key")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()
