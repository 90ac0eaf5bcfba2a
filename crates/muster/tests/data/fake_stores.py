"""Google's XML API and Azure's Blob API, as far as Muster uses them. It checks no signature."""

import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
objects = {}
parts = {}
generations = count(1)


class Store(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status, body=b"", generation=0):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Last-Modified", DATE)
        self.send_header("ETag", f'"{generation}"')
        self.send_header("x-goog-generation", str(generation))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def store(self, path, body):
        objects[path] = (body, next(generations))
        done = f"<Result><ETag>{objects[path][1]}</ETag></Result>"
        self.answer(200, done.encode(), objects[path][1])

    def listing(self, bucket, prefix, is_azure):
        entries = ""
        for path, (body, generation) in sorted(objects.items()):
            if not path.startswith(f"{bucket}/{prefix}"):
                continue
            name = escape(path.removeprefix(f"{bucket}/"))
            if is_azure:
                entries += (
                    f"<Blob><Name>{name}</Name><Properties><Last-Modified>{DATE}</Last-Modified>"
                    f"<Etag>{generation}</Etag><Content-Length>{len(body)}</Content-Length>"
                    "<Content-Type>text/plain</Content-Type></Properties></Blob>"
                )
            else:
                entries += (
                    f'<Contents><Key>{name}</Key><Size>{len(body)}</Size><ETag>"{generation}"</ETag>'
                    "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
                )
        return f"<Result><Blobs>{entries}</Blobs></Result>" if is_azure else f"<Result>{entries}</Result>"

    def meets_condition(self, generation, is_azure):
        if not is_azure:
            return self.headers.get("x-goog-if-generation-match") == str(generation)
        if generation == 0:
            return self.headers.get("If-None-Match") == "*"
        return self.headers.get("If-Match") == f'"{generation}"'

    def serve(self):
        url = urlsplit(self.path)
        path, query = unquote(url.path), dict(parse_qsl(url.query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_azure = path.startswith("/azure")
        stored, generation = objects.get(path, (None, 0))
        if not self.headers.get("Authorization", "").startswith("SharedKey tester:" if is_azure else "Bearer "):
            self.answer(403)
        elif "prefix" in query:
            self.answer(200, self.listing(path.rstrip("/"), query["prefix"], is_azure).encode())
        elif "uploads" in query:
            self.answer(200, f"<Result><UploadId>{next(generations)}</UploadId></Result>".encode())
        elif "partNumber" in query or "blockid" in query:
            parts[path, query.get("uploadId"), query.get("partNumber") or query["blockid"]] = body
            self.answer(200)
        elif "uploadId" in query or query.get("comp") == "blocklist":
            names = re.findall(r"<(?:PartNumber|Uncommitted)>([^<]*)<", body.decode())
            self.store(path, b"".join(parts.pop((path, query.get("uploadId"), name)) for name in names))
        elif self.command != "PUT":
            self.answer(404) if stored is None else self.answer(200, stored, generation)
        elif self.meets_condition(generation, is_azure):
            self.store(path, body)
        else:
            # Stricter than the real ones, which also take a write that has no condition.
            self.answer(412)

    do_GET = do_HEAD = do_PUT = do_POST = serve


server = ThreadingHTTPServer(("127.0.0.1", 0), Store)
print(f"127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
