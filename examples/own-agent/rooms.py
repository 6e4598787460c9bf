"""The agents' own tools: plain functions that call a room service."""

import json
import os
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

INSTRUCTIONS = "You are the office assistant. Check that a room is free before you book it."


def find_rooms(seats: int) -> str:
    """List the rooms with at least this many seats."""
    return _ask(f"/rooms?{urlencode({'seats': seats})}")


def check_slot(room: str, time: str) -> str:
    """Is this room free at this time?"""
    return _ask(f"/rooms/{quote(room, safe='')}/slots?{urlencode({'time': time})}")


def book_room(room: str, time: str, phone: str) -> str:
    """Book a room."""
    return _ask("/bookings", json.dumps({"room": room, "time": time, "phone": phone}).encode())


def _ask(path: str, body: bytes | None = None) -> str:
    request = Request(os.environ["ROOMS_URL"] + path, body, {"Content-Type": "application/json"})
    with urlopen(request, timeout=30) as answer:
        return str(answer.read(), "utf-8")
