"""A toy recogniser, as a plug-in and behind a stand-in for Azure Face on loopback.

A picture's red value is its face, 0 is no face, and a score is 1 - difference / 256.
"""

import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit
from uuid import uuid4

import numpy as np
import pytest
from PIL import Image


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


def error(status, code):
    return status, {"error": {"code": code, "message": code}}


class Service(HTTPServer):
    """``faults`` maps a call to the (status, code, headers) of its next answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.groups, self.trained, self.faces, self.faults, self.seen = {}, {}, {}, {}, []

    def answer(self, call, parts, body):
        group = parts[1] if parts[0] == "largepersongroups" else None
        if call in ("detect", "persistedfaces"):
            if not 1024 <= len(body) <= 6 * 2**20:
                return error(400, "InvalidImageSize")
            face = int(np.asarray(Image.open(io.BytesIO(body)))[0, 0, 0])
        id = str(uuid4())
        if call == "PUT":
            self.groups[group] = {}
        elif call == "DELETE" and self.groups.pop(group, None) is None:
            return error(404, "LargePersonGroupNotFound")
        elif call == "persons":
            self.groups[group][id] = []
            return 200, {"personId": id}
        elif call == "persistedfaces":
            self.groups[group][parts[3]].append(face)
            return 200, {"persistedFaceId": id}
        elif call == "detect":
            self.faces[id] = face
            box = {"top": 0, "left": 0, "width": 36, "height": 36}
            small = {"faceId": "bystander", "faceRectangle": box | {"width": 9}}
            return 200, [small, {"faceId": id, "faceRectangle": box}] if face else []
        return self.recognise(call, group, body)

    def recognise(self, call, group, body):
        if call == "train":
            self.trained[group] = {id: [*own] for id, own in self.groups[group].items()}
            return 202, None
        if call == "training":
            return 200, {"status": "succeeded"}
        if call != "identify":
            return 200, None
        asked = json.loads(body)
        if not 1 <= len(asked["faceIds"]) <= 10 or asked["confidenceThreshold"] != 0:
            return error(400, "BadArgument")
        people, most = (
            self.trained[asked["largePersonGroupId"]],
            asked["maxNumOfCandidatesReturned"],
        )
        lists = {id: best_of(people, self.faces[id], most) for id in reversed(asked["faceIds"])}
        return 200, [
            {"faceId": id, "candidates": [{"personId": p, "confidence": c} for p, c in found]}
            for id, found in lists.items()
        ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = urlsplit(self.path).path.split("/")[3:]
        call = self.command if self.command in ("PUT", "DELETE") else parts[-1]
        self.server.seen.append((call, self.path.encode() + body))
        headers = {"Operation-Location": f"http://127.0.0.1:{self.server.server_port}/training"}
        if self.headers["Ocp-Apim-Subscription-Key"] != "made-up-key":
            status, answer = error(401, "Denied")
        elif self.server.faults.get(call):
            status, code, headers = self.server.faults[call].pop(0)
            status, answer = error(status, code)
        else:
            status, answer = self.server.answer(call, parts, body)
        content = b"" if answer is None else json.dumps(answer).encode()
        self.send_response(status)
        for header in {**headers, "Content-Type": "application/json"}.items():
            self.send_header(*header)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_DELETE = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    with Service() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AZURE_FACE_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("AZURE_FACE_KEY", "made-up-key")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()
