"""A scripted embeddings server on loopback. Texts that share words get vectors that are close."""

import base64
import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from openai.types import CreateEmbeddingResponse

DIMENSIONS = 64


def vector_of(item, dimensions=DIMENSIONS):
    """Count the words of a text, or the tokens of a list, into `dimensions` buckets."""
    vector = [0.0] * dimensions
    for token in _tokens(item):
        vector[zlib.crc32(str(token).encode()) % dimensions] += 1
    return vector


def _tokens(item):
    return item.split() if isinstance(item, str) else item


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, reply = self.server.answer(self.path, body)
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class EmbeddingServer(ThreadingHTTPServer):
    """`asked` has the bodies of the embeddings requests, and `chats` counts the other requests, which get a 404.

    `input_tokens` is the total that the server has reported. `intercept` takes a body, and may return a status and a
    reply to send instead. Without `knows_base64`, the server always sends numbers.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.asked = []
        self.chats = 0
        self.input_tokens = 0
        self.intercept = lambda body: None
        self.knows_base64 = True
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def settings(self, **more):
        """Return a model's table that points at this server."""
        url = f"http://127.0.0.1:{self.server_port}/v1"
        return {"provider": "openai", "name": "text-embedding-3-small", "base_url": url, **more}

    def answer(self, path, body):
        with self._lock:
            if path != "/v1/embeddings":
                self.chats += 1
                return 404, {"error": {"message": "This is not a chat model."}}
            self.asked.append(body)
            return self.intercept(body) or (200, self._reply(body))

    def _reply(self, body):
        inputs = body["input"]
        if isinstance(inputs, str) or isinstance(inputs[0], int):
            inputs = [inputs]
        tokens = sum(len(_tokens(item)) for item in inputs)
        self.input_tokens += tokens
        data = [
            {"object": "embedding", "index": index, "embedding": vector_of(item, body.get("dimensions", DIMENSIONS))}
            for index, item in enumerate(inputs)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        reply = {"object": "list", "model": body["model"], "data": data, "usage": usage}
        CreateEmbeddingResponse.model_validate(reply)
        if self.knows_base64 and body.get("encoding_format") == "base64":
            for item in data:
                packed = struct.pack(f"<{len(item['embedding'])}f", *item["embedding"])
                item["embedding"] = base64.b64encode(packed).decode()
        return reply
