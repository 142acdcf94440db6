"""Wires sushy's make-believe systems to the bed's hosts: On boots one, and one that ends is Off."""

import json
import subprocess
import sys
import time
import urllib.request

HOSTS_SCRIPT: str = sys.argv[1]
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(number: int, path: str = "", body: dict[str, str] | None = None) -> bytes:
    url = f"http://127.0.0.1:8000/redfish/v1/Systems/00000000-0000-4000-8000-00000000000{number}{path}"
    data = json.dumps(body).encode() if body else None
    return OPENER.open(urllib.request.Request(url, data, {"Content-Type": "application/json"})).read()


def hosts(verb: str, number: int) -> bool:
    return subprocess.run([HOSTS_SCRIPT, verb, str(number)], check=False).returncode == 0


def follow(number: int, state: str) -> str:
    """Takes a host from `on` through `ending` to `off`, and round again."""
    reported = json.loads(call(number))["PowerState"]
    if state == "on" and not hosts("is-on", number):
        call(number, "/Actions/ComputerSystem.Reset", {"ResetType": "ForceOff"})
        return "ending"
    if state == "off" and reported == "On":
        hosts("on", number)
        return "on"
    return "off" if reported == "Off" else state


states: dict[int, str] = {1: "on", 2: "on", 3: "on"}
while True:
    time.sleep(0.4)
    try:
        states = {number: follow(number, state) for number, state in states.items()}
    except OSError as error:
        print(error, flush=True)
