"""The part of the Hub's protocol that uploads and downloads use, with faults on request."""

import base64
import hashlib
import json

from inputs.loopback import DROP

REPO = "owner/results"
TOKEN = "hf_made_up_for_these_tests"
COMMIT = "c0" * 20


class FakeHub:
    def __init__(self):
        self.url = ""
        self.private = None
        self.files, self.large, self.objects = {}, set(), {}
        self.commits, self.requests = [], []
        self.drops = lambda request: False
        self.corruptions = {}
        """How many more times each path is damaged as it is committed."""
        self.describe = self.describe_with_lfs

    def __call__(self, request):
        self.requests.append(request)
        if self.drops(request):
            return DROP
        path = request.path
        if path.startswith("/objects/"):
            self.objects[path.removeprefix("/objects/")] = request.body
            return 200, {}
        if path.startswith("/datasets/"):
            return self.download(path)
        if (given := request.headers["Authorization"]) != f"Bearer {TOKEN}":
            return 401, {"error": f"Invalid credentials: {given}"}
        routes = {
            "/api/repos/create": self.create,
            "/api/validate-yaml": lambda _: (200, {}),
            f"/api/models/{REPO}": lambda _: (200, {"id": REPO, "private": self.private}),
            f"/api/models/{REPO}/tree/main": self.tree,
            f"/api/models/{REPO}/preupload/main": self.preupload,
            f"/api/models/{REPO}/commit/main": self.commit,
            f"/{REPO}.git/info/lfs/objects/batch": self.batch,
        }
        return routes[path](request) if path in routes else (404, {"error": path})

    def create(self, request):
        existed = self.private is not None
        if not existed:
            asked = request.json()
            self.private = asked.get("visibility") == "private" or bool(asked.get("private"))
        return 409 if existed else 200, {"url": f"{self.url}/{REPO}"}

    def tree(self, _):
        folders = {path.rpartition("/")[0] for path in self.files} - {""}
        return 200, [{"type": "directory", "path": path, "oid": COMMIT} for path in folders] + [
            {"type": "file", "path": path, "size": len(content), **self.describe(path, content)}
            for path, content in self.files.items()
        ]

    def describe_with_lfs(self, path, content):
        if path not in self.large:
            return {"oid": hashlib.sha1(f"blob {len(content)}\0".encode() + content).hexdigest()}
        lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
        return {"oid": COMMIT, "lfs": lfs}

    def preupload(self, request):
        paths = [file["path"] for file in request.json()["files"]]
        self.large |= {path for path in paths if path.endswith((".safetensors", ".parquet"))}
        modes = {path: "lfs" if path in self.large else "regular" for path in paths}
        files = [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]
        return 200, {"files": files}

    def batch(self, request):
        objects = request.json()["objects"]
        for item in objects:
            if item["oid"] not in self.objects:
                item["actions"] = {"upload": {"href": f"{self.url}/objects/{item['oid']}"}}
        return 200, {"objects": objects}

    def commit(self, request):
        files = [json.loads(line)["value"] for line in request.body.splitlines()[1:]]
        for file in files:
            path = file["path"]
            content = (
                self.objects[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
            )
            if self.corruptions.get(path):
                self.corruptions[path] -= 1
                content = bytes([content[0] ^ 1]) + content[1:]
            self.files[path] = content
        self.commits.append([file["path"] for file in files])
        return 200, {"commitUrl": f"{self.url}/{REPO}/commit/{COMMIT}", "commitOid": COMMIT}

    def download(self, path):
        repo, _, name = path.removeprefix("/datasets/").partition("/resolve/")
        if repo != REPO:
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        if name not in self.files:
            known = any(file.split("/")[0] == name.split("/")[0] for file in self.files)
            return 404, {}, {"X-Error-Code": "EntryNotFound" if known else "RevisionNotFound"}
        content = self.files[name]
        return 200, content, {"ETag": hashlib.sha1(content).hexdigest(), "X-Repo-Commit": COMMIT}
