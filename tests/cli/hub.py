"""A stand-in for the Hugging Face hub, on loopback, with commits, tags and uploads."""

import base64
import contextlib
import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support import contents

NAME, REVISION = "some/model", "1234567890" * 4
DROP = "drop"
_NAME = r"(?P<name>[^/]+/[^/]+)"
_ROUTES = [
    rf"/api/models/{_NAME}(?:/(?P<action>[\w-]+)/(?P<revision>[^/]+).*)?",
    rf"/{_NAME}/(?P<action>resolve)/(?P<revision>[^/]+)/(?P<file>.+)",
]


class Repository:
    def __init__(self, folder=None):
        self.commits = {REVISION: contents(folder) if folder else {}}
        self.refs = {"main": REVISION}
        self.bytes_sent = 0

    def commit(self, files):
        """Adds or replaces these files."""
        name = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[name] = self.commits[self.refs["main"]] | files
        self.refs["main"] = name
        return name

    def resolve(self, revision):
        found = (name for name in self.commits if len(revision) > 6 and name.startswith(revision))
        return self.refs.get(revision) or next(found, None)


def listed_files(bundle):
    """Without its model card, and the note of where it was fetched from."""
    return {k: v for k, v in contents(bundle).items() if k not in ("README.md", ".fetched.json")}


def hub_environment(port, home):
    """Points the hub's client at a local port, with an empty cache and no credentials."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
    return kept | {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(home),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "NO_PROXY": "127.0.0.1",
    }


@contextlib.contextmanager
def serve_hub(name, folder, fault=lambda method, path: None, others=None):
    """Yields the port, and the list of files that have been downloaded whole.

    `folder` may be a `Repository`, as the `others` are. `fault` may give a request another status,
    or DROP to close its connection unanswered.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        own = folder if isinstance(folder, Repository) else Repository(folder)
        server.repositories, server.fault = {name: own} | (others or {}), fault
        server.downloaded = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port, server.downloaded
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, self.commit = urlsplit(self.path).path, REVISION
        self.given = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (failure := self.server.fault(self.command, unquote(path))) == DROP:
            return
        status, body = (failure, b"") if failure else self.answer(path)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound" if self.commit else "RevisionNotFound")
        if self.commit:
            self.send_header("X-Repo-Commit", self.commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_GET

    def answer(self, path):
        if path == "/api/validate-yaml":
            return 200, {}
        if path == "/api/repos/create":
            name = "{organization}/{name}".format_map(json.loads(self.given))
            self.server.repositories.setdefault(name, Repository())
            return 200, {"url": f"http://{self.headers['Host']}/{name}"}
        route = next(filter(None, (re.fullmatch(pattern, path) for pattern in _ROUTES)), None)
        if not route or not (repository := self.server.repositories.get(route["name"])):
            return 403, b""
        self.commit = repository.resolve(unquote(route["revision"] or "main"))
        if not self.commit:
            return 404, b""
        if self.command == "POST":
            return 200, self.change(repository, route["name"], route["action"])
        files = repository.commits[self.commit]
        if route["action"] == "resolve":
            return self.send(repository, unquote(route["file"]))
        if route["action"] == "tree":
            return 200, [
                {"type": "file", "path": p, "size": len(d), "oid": hashlib.sha1(d).hexdigest()}
                for p, d in files.items()
            ]
        siblings = [{"rfilename": file} for file in files]
        return 200, {"id": route["name"], "sha": self.commit, "siblings": siblings}

    def send(self, repository, file):
        if (body := repository.commits[self.commit].get(file)) is None:
            return 404, b""
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            body = body[int(span[1]) : int(span[2]) + 1]
        if self.command == "GET":
            repository.bytes_sent += len(body)
            self.server.downloaded.extend([] if span else [file])
        return 206 if span else 200, body

    def change(self, repository, name, action):
        """Every file is small enough to travel inside its commit."""
        if action == "tag":
            repository.refs[json.loads(self.given)["tag"]] = self.commit
            return {}
        if action == "preupload":
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            return {"files": [plain | file for file in json.loads(self.given)["files"]]}
        lines = map(json.loads, self.given.splitlines())
        files = [line["value"] for line in lines if line["key"] == "file"]
        commit = repository.commit({f["path"]: base64.b64decode(f["content"]) for f in files})
        url = f"http://{self.headers['Host']}/{name}/commit/{commit}"
        return {"commitOid": commit, "commitUrl": url}

    def log_message(self, *arguments):
        pass
