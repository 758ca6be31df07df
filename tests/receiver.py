"""A chat and a Pushgateway on loopback, which keep what they get. As a program it prints that, a line for each."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


def receiver(keep, address=("127.0.0.1", 0)):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            is_down = "down" in self.path
            if not is_down:
                keep([self.command, self.path, body])
            self.send_response(503 if is_down else 200)
            self.end_headers()

        do_PUT = do_POST

        def log_message(self, *_):
            pass

    return HTTPServer(address, Handler)


if __name__ == "__main__":
    receiver(lambda got: print(json.dumps(got), flush=True), (sys.argv[1], int(sys.argv[2]))).serve_forever()
