"""Flyte's events and cache services, on flyteidl2's generated code. It prints its address.

GET /state tells what it has; GET /down, or /cache-down for the cache alone, and /up start and end an outage.

The real services take an action's phase from its status, and its error and outputs only from events. The
SDK keeps the first finished state that it sees. So an end event that arrives after its status is of no
use, and is listed under `late`. ACTIONS_URL, TOKEN and SSL_CERT_FILE say where to look.
"""

import io
import json
import os
import time
import urllib.request
from wsgiref.simple_server import WSGIRequestHandler, make_server

from connectrpc.code import Code
from connectrpc.errors import ConnectError
from flyteidl2.cacheservice import cacheservice_pb2 as cache
from flyteidl2.cacheservice.v2.cacheservice_connect import CacheServiceSync, CacheServiceWSGIApplication
from flyteidl2.common import phase_pb2
from flyteidl2.workflow.events_proxy_service_connect import EventsProxyServiceWSGIApplication
from flyteidl2.workflow.events_proxy_service_pb2 import RecordResponse
from google.protobuf.json_format import MessageToDict

ENDS = [phase_pb2.ACTION_PHASE_SUCCEEDED, phase_pb2.ACTION_PHASE_FAILED, phase_pb2.ACTION_PHASE_TIMED_OUT]


class Services(CacheServiceSync):
    def __init__(self):
        self.down, self.refused, self.batches = (), 0, 0
        self.events, self.entries, self.reservations, self.late = {}, {}, {}, []

    def record(self, request, ctx):
        self.batches += 1
        for event in request.events:
            key = (event.id.run.name, event.id.name, event.attempt, event.phase, event.version)
            if event.phase in ENDS and key not in self.events and has_ended(event.id.run.name):
                self.late.append(event.id.run.name)
            self.events.setdefault(key, MessageToDict(event))
        return RecordResponse()

    def get(self, request, ctx):
        if key_of(request) not in self.entries:
            raise ConnectError(Code.NOT_FOUND, "no entry")
        return cache.GetCacheResponse(output=self.entries[key_of(request)])

    def put(self, request, ctx):
        if key_of(request) in self.entries and not request.base_request.overwrite.overwrite:
            raise ConnectError(Code.ALREADY_EXISTS, "there is an entry")
        if not request.base_request.output.metadata.HasField("source_identifier"):
            raise ConnectError(Code.INVALID_ARGUMENT, "no source")
        request.base_request.output.metadata.last_updated_at.GetCurrentTime()
        self.entries[key_of(request)] = request.base_request.output
        return cache.PutCacheResponse()

    def get_or_extend_reservation(self, request, ctx):
        asked, now = request.base_request, time.monotonic()
        owner, expires = self.reservations.get(key_of(request), (None, 0))
        if owner == asked.owner_id or expires < now:
            owner = asked.owner_id
            self.reservations[key_of(request)] = (owner, now + 3 * asked.heartbeat_interval.ToMilliseconds() / 1000)
        return cache.GetOrExtendReservationResponse(reservation=cache.Reservation(owner_id=owner))

    def release_reservation(self, request, ctx):
        if self.reservations.get(key_of(request), (None,))[0] == request.base_request.owner_id:
            del self.reservations[key_of(request)]
        return cache.ReleaseReservationResponse()

    def __call__(self, environ, respond):
        path = environ["PATH_INFO"]
        if environ["REQUEST_METHOD"] == "GET":
            self.down = {"/down": ("Cache", "Events"), "/cache-down": ("Cache",), "/up": ()}.get(path, self.down)
            state = {
                "events": list(self.events.values()),
                "entries": [it.output_uri for it in self.entries.values()],
                "reservations": list(self.reservations.values()),
                "late": self.late,
                "refused": self.refused,
                "batches": self.batches,
            }
            respond("200 OK", [])
            return [json.dumps(state).encode()]
        # After an error connectrpc reads its input to the end, which wsgiref does not mark.
        environ["wsgi.input"] = io.BytesIO(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
        if any(service in path for service in self.down):
            self.refused += 1
            respond("503 Service Unavailable", [])
            return []
        application = CacheServiceWSGIApplication if "CacheService" in path else EventsProxyServiceWSGIApplication
        return application(self)(environ, respond)


class Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


def has_ended(action):
    url = f"{os.environ['ACTIONS_URL']}?fieldSelector=metadata.name={action}"
    with urllib.request.urlopen(
        urllib.request.Request(url, headers={"Authorization": f"Bearer {os.environ['TOKEN']}"})
    ) as answer:
        conditions = [it for item in json.load(answer)["items"] for it in item.get("status", {}).get("conditions", [])]
    return any(condition["type"] in ("Succeeded", "Failed") for condition in conditions)


def key_of(request):
    return (request.identifier.project, request.identifier.domain, request.base_request.key)


server = make_server("127.0.0.1", 0, Services(), handler_class=Quiet)
print(f"127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
