"""Weights from the hub, which a server on loopback stands in for."""

import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants, file_download, hf_hub_url

from faceaudit.errors import InputError
from faceaudit.systems.weights import Weights, find_weights, provenance_of

CONTENT = b"weights"
SHA256 = hashlib.sha256(CONTENT).hexdigest()
WEIGHTS = Weights("net.onnx", SHA256, "the maker's page", "MIT", hub="maker/net")


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.seen.append(self.headers)
        self.send_response(self.server.status if self.path.endswith("/net.onnx") else 404)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", SHA256)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.seen, server.status = [], 200
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        # Releases before 1.0 keep a copy of it.
        monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        assert hf_hub_url("maker/net", "net.onnx").startswith(address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "private")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_file_is_fetched_once_with_no_token(hub):
    (path,) = find_weights([WEIGHTS], None)
    assert path.read_bytes() == CONTENT
    assert not any("Authorization" in headers for headers in hub.seen)
    hub.seen.clear()
    assert find_weights([WEIGHTS], None) == [path]
    assert hub.seen == []


def test_a_fetched_file_must_be_the_published_one(hub):
    with pytest.raises(InputError, match="not the published ones"):
        find_weights([replace(WEIGHTS, sha256="0" * 64)], None)


def test_a_hub_that_is_down_is_asked_once(hub, tmp_path):
    hub.status = 503
    with pytest.raises(InputError, match=r"503.*net.onnx from the maker's page \(licence: MIT\)"):
        find_weights([WEIGHTS], tmp_path)
    assert len(hub.seen) == 1


def test_a_folder_comes_first_and_an_unknown_hash_is_recorded(hub, tmp_path):
    (tmp_path / "net.onnx").write_bytes(CONTENT)
    weights = replace(WEIGHTS, sha256=None)
    (path,) = find_weights([weights], tmp_path)
    assert provenance_of(weights, path) == {"net.onnx": SHA256, "net.onnx licence": "MIT"}
    assert hub.seen == []
