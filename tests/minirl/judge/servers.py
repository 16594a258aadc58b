"""Servers on loopback: ours, and a scripted stand-in for other people's."""

import json
import math
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import uvicorn


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(30)


def completion(text="Yes", top=None, finish="stop"):
    """`top` gives each token's alternatives with their probabilities. The first of them is the one chosen."""
    logprobs = None
    if top:
        options = [[{"token": token, "logprob": math.log(p)} for token, p in each.items()] for each in top]
        logprobs = {"content": [{**each[0], "top_logprobs": each} for each in options]}
    return {"choices": [{"message": {"content": text}, "logprobs": logprobs, "finish_reason": finish}]}


YES = completion(top=[{"Yes": 0.6, "No": 0.2}])


@contextmanager
def scripted(models=("the-judge",)):
    """Set `.script` to a function from a request's body to a reply, or to (status, reply, headers)."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200, {"data": [{"id": name} for name in models]}, {})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append({"path": self.path, "key": self.headers["Authorization"], **body})
            result = server.script(body)
            self.reply(*result if isinstance(result, tuple) else (200, result, {}))

        def reply(self, status, content, headers):
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, *args):  # a client that has timed out and gone
            pass

    with Server(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests = lambda body: YES, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
