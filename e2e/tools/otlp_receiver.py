"""otlp_receiver.py CERTIFICATE KEY: takes OTLP pushes over HTTPS on loopback, from a client that has the same certificate.

It prints its port, and then a line of JSON for each push, as OpenTelemetry's own classes decode it.
"""

import gzip
import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module

# They are only in this program's own environment, and not in the linters'.
service = import_module("opentelemetry.proto.collector.metrics.v1.metrics_service_pb2")
json_format = import_module("google.protobuf.json_format")


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        request = json_format.MessageToDict(service.ExportMetricsServiceRequest.FromString(body))
        print(json.dumps({"path": self.path, "headers": dict(self.headers), "request": request}), flush=True)
        self.send_response(200)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", "0")
        self.end_headers()


def main() -> None:
    certificate, key = sys.argv[1:]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    tls.load_verify_locations(certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    server = HTTPServer(("127.0.0.1", 0), Receiver)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
