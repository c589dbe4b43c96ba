"""Whatever a field holds, the request is answered, or refused as the caller's fault in its protocol's shape."""

# ruff: noqa: F811 (imported fixtures are used as arguments)

import copy
import json
import random

import pytest

from api_server import server  # noqa: F401
from request_cases import REQUESTS
from serving import frames_of

GONE = object()
ODD = [GONE, None, True, False, 0, -1, 1, 3.7, -1e30, 2**31 - 1, -(2**31), 2**63 - 1, 2**64, "", " ", "7", "\0é😀</s>"]
ODD += [[], [None], [""], [-1], [2**31 - 1], [[]], [{}], {}, {"": None}]


def places(value, start=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, part in parts:
        yield (*start, key)
        yield from places(part, (*start, key))


def changed(body, place, value):
    holder = result = copy.deepcopy(body)
    for key in place[:-1]:
        holder = holder[key]
    if value is GONE:
        del holder[place[-1]]
    else:
        holder[place[-1]] = value
    return result


@pytest.mark.parametrize("values", [2, pytest.param(len(ODD), marks=pytest.mark.full)])
def test_no_value_in_any_field_is_the_servers_fault(server, values):
    chance, faults = random.Random(0), []
    for path, sound in REQUESTS:
        server.request("POST", path, sound)
        for place in places(sound):
            for value in chance.sample(ODD, values):
                reply = server.http.post(path, content=json.dumps(changed(sound, place, value)))
                last = frames_of(reply.text)[-1]
                refused = isinstance(last, dict) and bool(last.get("error"))
                if (reply.status_code, refused) not in ((200, False), (400, True), (404, True)):
                    faults.append((path, place, value, reply.status_code, last))
    assert not faults
    assert "restarting" not in server.log()
